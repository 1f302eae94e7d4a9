-- Runs a holder's own commands, once, if its exclusive hold stands. It takes one operation, never a batch.
--
-- Keys       the record, then every key that the commands name
-- id, token  the hold
-- serial     rises with each call under this hold. The client makes one at a time
-- revision   that of the hold count when the call was sent. A guard that goes raises it, which turns away its calls
-- plan       for each command, the length of each word, or '*' for the next long word. Then 'r' if it only reads or
--            else 'w', with a '-' if its reply is ignored. Spaces stand between all these
-- packed     the other words, end to end
-- long words one in each further argument
-- Replies    an array of the replies, 'oversized' (it ran, and its replies are past the limits), 'outdated', 'lost'.
--            If it ran before: 'executed <that array in RESP>', 'oversized', or 'forgotten' (they were not kept)

local FIRST_LONG_WORD = 10
local MAX_BYTES, MAX_VALUES = 16 * 1024 * 1024, 100000
local KEPT_BYTES = 1024 * 1024
local EXACT = 2 ^ 53
local INEXACT = { err = 'ERR the command ran, but a script cannot return an integer of 2^53 or more' }
local LENGTH_COMMANDS = {
  LRANGE = 'LLEN', ZRANGE = 'ZCARD', ZREVRANGE = 'ZCARD', SMEMBERS = 'SCARD',
  HGETALL = 'HLEN', HKEYS = 'HLEN', HVALS = 'HLEN',
}

local type, tonumber, unpack, sub = type, tonumber, unpack, string.sub

-- What the replies so far hold: the bytes of their strings, and the items of their arrays.
local bytes, values = 0, 0

local function is_oversized()
  return bytes > MAX_BYTES or values > MAX_VALUES
end

-- Counts the items of `list` from `first` on, and replaces any integer that Lua may have rounded.
local function measure(list, first)
  for index = first, #list do
    local item = list[index]
    local kind = type(item)
    if kind == 'string' then
      bytes = bytes + #item
    elseif kind == 'number' and math.abs(item) >= EXACT then
      list[index] = INEXACT
    elseif kind == 'table' then
      values = values + #item
      if values <= MAX_VALUES then
        measure(item, 1)
      end
    end
  end
end

-- The least number of values that a read will give. A script cannot stop a command, so it must know beforehand.
local function least_values(words)
  local length_command = LENGTH_COMMANDS[string.upper(words[1])]
  if not length_command or #words > 5 or string.upper(words[5] or 'WITHSCORES') ~= 'WITHSCORES' then
    return 0
  end
  local length = redis.pcall(length_command, words[2])
  local first, last = tonumber(words[3] or 0), tonumber(words[4] or -1)
  if type(length) ~= 'number' or not first or not last then
    return 0
  end
  first = first < 0 and math.max(length + first, 0) or first
  last = last < 0 and length + last or math.min(last, length - 1)
  return last - first + 1
end

-- As in a transaction, a command that fails does not stop the rest. Past a limit, only the writes still run.
local function run_command(words, access, replies)
  if access == 'r' and not is_oversized() and values + least_values(words) > MAX_VALUES then
    values = math.huge
  end
  if not is_oversized() then
    local reply = redis.pcall(unpack(words))
    local is_ignored = #access > 1 and not (type(reply) == 'table' and reply.err)
    replies[#replies + 1] = not is_ignored and reply or false
    measure(replies, #replies)
  elseif sub(access, 1, 1) == 'w' then
    redis.pcall(unpack(words))
  end
end

local function run_commands(plan, packed)
  local replies, words = {}, {}
  local packed_used, next_long_word = 0, FIRST_LONG_WORD
  for step in string.gmatch(plan, '%S+') do
    local length = tonumber(step)
    if length then
      words[#words + 1] = sub(packed, packed_used + 1, packed_used + length)
      packed_used = packed_used + length
    elseif step == '*' then
      words[#words + 1] = ARGV[next_long_word]
      next_long_word = next_long_word + 1
    else
      run_command(words, step, replies)
      -- Emptied for the next command, since growing a new table costs as much as a command does.
      for index = #words, 1, -1 do
        words[index] = nil
      end
    end
  end
  return replies
end

local function line(text)
  return (string.gsub(text, '[\r\n]', ' ')) .. '\r\n'
end

-- Making a string is what costs most in Lua, so those that stand between two values are made once.
local string_heads = {}

-- Appends `list` in RESP to the `count` strings in `parts`, and gives their new count.
local function encode(list, parts, count)
  parts[count + 1] = '*' .. #list .. '\r\n'
  count = count + 1
  for index = 1, #list do
    local item = list[index]
    local kind = type(item)
    if kind == 'string' then
      string_heads[#item] = string_heads[#item] or '$' .. #item .. '\r\n'
      parts[count + 1], parts[count + 2], parts[count + 3] = string_heads[#item], item, '\r\n'
      count = count + 3
    elseif kind == 'table' and not item.err and not item.ok then
      count = encode(item, parts, count)
    else
      count = count + 1
      parts[count] = kind == 'number' and string.format(':%.0f\r\n', item) or not item and '$-1\r\n'
        or item.err and '-' .. line(item.err) or '+' .. line(item.ok)
    end
  end
  return count
end

-- `head` and the replies, as the record keeps them, unless they are too long for that.
local function kept_form(head, replies)
  local LEAST_FRAME = 4
  if bytes + LEAST_FRAME * values > KEPT_BYTES then
    return nil
  end
  local parts = { head .. 'executed ' }
  encode(replies, parts, 1)
  local text = table.concat(parts)
  return #text <= #head + KEPT_BYTES and text or nil
end

local function execute(key, id, token, serial, revision, plan, packed)
  if require('call').on_cluster then
    -- On a migrating slot, a key that has expired since the server routed this call would fail only its own command.
    redis.call('EXISTS', unpack(KEYS))
  end
  local record = require('record').open(key, 'exclusive')
  if not record then
    return 'lost'
  end
  -- Reading again does no harm, so the replies of a call that only reads need not be kept.
  local has_writes = string.find(plan, 'w', 1, true)
  local executed = redis.call('HGET', key, 'executed') or ''
  local last_token, last_serial, reply_start = string.match(executed, '^(%d+) (%d+) ()')
  if has_writes and last_token == token and last_serial == serial then
    record:allow_when_full()
    -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
    redis.call('HSET', key, 'executed', executed)
    return sub(executed, reply_start)
  end
  local holder = record:live_holder(id, token)
  if not holder or holder.mode ~= 'exclusive' then
    return 'lost'
  end
  if holder.revision > tonumber(revision) or (last_token == token and tonumber(last_serial) > tonumber(serial)) then
    return 'outdated'
  end
  -- This write comes first, so that a server which refuses writes refuses all the commands or none.
  local head = token .. ' ' .. serial .. ' '
  redis.call('HSET', key, 'executed', head .. 'forgotten')
  -- That ends the short form of the state, so the release takes the path that deletes the replies.
  record:save()
  local replies = run_commands(plan, packed)
  local kept = is_oversized() and head .. 'oversized' or has_writes and kept_form(head, replies)
  if kept then
    redis.call('HSET', key, 'executed', kept)
  end
  return is_oversized() and 'oversized' or replies
end

return execute(KEYS[1], unpack(ARGV, 4, FIRST_LONG_WORD - 1))
