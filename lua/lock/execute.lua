-- Runs a holder's own commands, once, if its exclusive hold stands. It takes one operation, never a batch.
--
-- Keys       the record, then every key that the commands name
-- id, token  the hold
-- serial     rises with each call under this hold. The client makes one at a time
-- revision   that of the hold count when the call was sent. A guard that goes raises it, which turns away its calls
-- plan       for each command up to the last write, its number of words, then 'r' if it only reads or else 'w', with
--            a '-' if its reply is ignored
-- last_reads the same for the commands after that, unless they follow this script in a transaction
-- lengths    those of the words in `packed`, with a space after each
-- packed     the last words end to end, where a server would not take that many arguments
-- words      the others, one in each further argument
-- Replies    'outdated', 'lost', or else the plan's outcome. That is an array of its replies, or 'oversized' (it ran,
--            and they are past the limits). If it ran before: 'executed <that array in RESP>', 'oversized', or
--            'forgotten' (they were not kept). With last reads, an array of the outcome and then their replies
--
-- The last reads are made anew for a repeat. The hold still stands and has made no later call, so nothing that it
-- guards has changed.

local FIRST_WORD = 10
local MAX_BYTES, MAX_VALUES = 16 * 1024 * 1024, 100000
local KEPT_BYTES = 1024 * 1024
local EXACT = 2 ^ 53
local INEXACT = { err = 'ERR the command ran, but a script cannot return an integer of 2^53 or more' }
local LENGTH_COMMANDS = {
  LRANGE = 'LLEN', ZRANGE = 'ZCARD', ZREVRANGE = 'ZCARD', SMEMBERS = 'SCARD',
  HGETALL = 'HLEN', HKEYS = 'HLEN', HVALS = 'HLEN',
}

local type, tonumber, unpack, run = type, tonumber, unpack, redis.pcall

-- The packed words are added to the arguments, which spares a copy of the others.
local words, next_word = ARGV, FIRST_WORD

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
    elseif kind == 'number' and (item >= EXACT or item <= -EXACT) then
      list[index] = INEXACT
    elseif kind == 'table' and item[1] ~= nil then
      values = values + #item
      if values <= MAX_VALUES then
        measure(item, 1)
      end
    end
  end
end

-- The least number of values that a read will give. A script cannot stop a command, so it must know beforehand.
local function least_values(name, key, from, to, option, further_option)
  local length_command = LENGTH_COMMANDS[string.upper(name)]
  if not length_command or further_option or string.upper(option or 'WITHSCORES') ~= 'WITHSCORES' then
    return 0
  end
  local length = run(length_command, key)
  local first, last = tonumber(from or 0), tonumber(to or -1)
  if type(length) ~= 'number' or not first or not last then
    return 0
  end
  first = first < 0 and math.max(length + first, 0) or first
  last = last < 0 and length + last or math.min(last, length - 1)
  return last - first + 1
end

local function add_packed_words(lengths, packed)
  local index, used = #words + 1, 0
  for length in string.gmatch(lengths, '%d+') do
    words[index] = string.sub(packed, used + 1, used + length) -- luacheck: ignore 122
    index, used = index + 1, used + length
  end
end

-- Appends the commands' replies. As in a transaction, one that fails does not stop the rest. Past a limit, only the
-- writes still run.
local function run_commands(plan, replies)
  local count = #replies
  for length, access, ignored in string.gmatch(plan, '(%d+)(%l)(%-?)') do
    local first, last = next_word, next_word + length - 1
    next_word = last + 1
    if access == 'r' and not is_oversized() and values + least_values(unpack(words, first, last)) > MAX_VALUES then
      values = math.huge
    end
    if not is_oversized() then
      local reply = run(unpack(words, first, last))
      count = count + 1
      if ignored == '' or (type(reply) == 'table' and reply.err) then
        replies[count] = reply
        measure(replies, count)
      else
        replies[count] = false
      end
    elseif access == 'w' then
      run(unpack(words, first, last))
    end
  end
  return replies
end

local function line(text)
  return (string.gsub(text, '[\r\n]', ' ')) .. '\r\n'
end

-- Making a string is what costs most in Lua, so those that recur are made once.
local string_heads, status_lines = {}, {}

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
    elseif kind ~= 'table' then
      count = count + 1
      -- '%d' is the quicker, but has only nine digits on a 32-bit server.
      parts[count] = item and string.format(item < 1e9 and item > -1e9 and ':%d\r\n' or ':%.0f\r\n', item) or '$-1\r\n'
    elseif item.ok then
      status_lines[item.ok] = status_lines[item.ok] or '+' .. line(item.ok)
      count = count + 1
      parts[count] = status_lines[item.ok]
    elseif item.err then
      count = count + 1
      parts[count] = '-' .. line(item.err)
    else
      count = encode(item, parts, count)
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

-- Runs the plan, and keeps its outcome in the record.
local function run_once(key, head, plan)
  local replies = run_commands(plan, {})
  local kept = is_oversized() and head .. 'oversized' or kept_form(head, replies)
  if kept then
    redis.call('HSET', key, 'executed', kept)
  end
  return replies
end

local function skip_commands(plan)
  for length in string.gmatch(plan, '%d+') do
    next_word = next_word + length
  end
end

-- Loading the modules would cost more than a short pipeline does, so the usual call needs none.
local function execute(key, id, token, serial, revision, plan, last_reads, lengths, packed)
  if string.sub(ARGV[1], -1) == '*' then
    -- On a migrating slot, a key that has expired since the server routed this call would fail only its own command.
    redis.call('EXISTS', unpack(KEYS))
  end
  local fields = run('HMGET', key, 'format', 'state', 'executed', layout.HOLDER .. id)
  if fields.err and not string.find(fields.err, 'WRONGTYPE', 1, true) then
    error(fields)
  end
  local format, state, executed, holder = unpack(fields)
  local deadline, mode, its_token, _, _, its_revision, phase = string.match(holder or '', layout.HOLDER_PATTERN)
  local time = redis.call('TIME')
  if format ~= layout.LOCK or its_token ~= token or mode ~= 'exclusive' or phase == 'kept'
    or tonumber(deadline) <= time[1] * 1000 + time[2] / 1000 then
    return 'lost'
  end
  local last_token, last_serial, outcome_start = string.match(executed or '', '^(%d+) (%d+) ()')
  local is_repeat = plan ~= '' and last_token == token and last_serial == serial
  local head = token .. ' ' .. serial .. ' '
  if is_repeat then
    -- A full server refuses a script only if its first write can grow memory.
    redis.call('HDEL', key, '')
  elseif tonumber(its_revision) > tonumber(revision)
    or (last_token == token and tonumber(last_serial) > tonumber(serial)) then
    return 'outdated'
  end
  -- This write comes first, so that a server which refuses writes refuses all the commands or none. A repeat makes it
  -- too: WAIT vouches only for what its own connection wrote.
  redis.call('HSET', key, 'executed', is_repeat and executed or head .. 'forgotten')
  if state == id then
    -- That ends the short form of the state, so the release takes the path that deletes the replies.
    require('record').open(key, 'exclusive'):save()
  end
  add_packed_words(lengths, packed)
  local outcome = {}
  if is_repeat then
    outcome = string.sub(executed, outcome_start)
    skip_commands(plan)
  elseif plan ~= '' then
    outcome = run_once(key, head, plan)
  end
  local reply = last_reads == '' and outcome or run_commands(last_reads, { outcome })
  return is_oversized() and 'oversized' or reply
end

return execute(KEYS[1], unpack(ARGV, 2, FIRST_WORD - 1))
