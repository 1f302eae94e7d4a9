-- One script call: a batch of operations of one kind, which share the settings and one reading of the clock.
--
-- KEYS     each operation's keys in turn
-- ARGV[1]  the header, as '<retention> <waiter timeout> <policy> <differing>'. One argument costs less than four.
--          retention       how long an idle record or a tombstone stays, in ms
--          waiter timeout  how long a heartbeat keeps a client's waiters alive, in ms
--          policy          the eviction policy as lib/policy.lua gives it, or 'ask' to have it read. 'ask-allow' does
--                          that too, and takes 'allkeys' for 'noeviction'
--          differing       the arguments that differ within the batch, as letters: 'ac' is the first and the third.
--                          On a Cluster, where a batch has one operation, it is '*'
-- ARGV     then all the arguments of the first operation, and those that differ of each later one. A lone operation
--          may leave out its last arguments, if they have their defaults
-- Reply    an array with each operation's reply, then the server's time in ms and the policy, if the call read those.
--          A negative number stands for so many more operations that have the last reply, so an operation's own
--          reply is always a string or an array. A lone release may give its string with no array
--
-- A call does a limited amount of work beyond its operations' own. A reply that begins with 'unfinished ' says that
-- some is left on that record.
--
-- Arguments are text, and Lua 5.4's math.max compares text as text. Convert them first. Where a call is
-- frequent that is done with `+ 0`, as `tonumber` parses its text twice.

local KEYS, ARGV = KEYS, ARGV

local retention, waiter_timeout, policy, letters = string.match(ARGV[1], '^(%S+) (%S+) (%S+) (.*)')
local reported_policy
if policy == 'ask' or policy == 'ask-allow' then
  policy = policy == 'ask-allow' and require('policy') == 'allkeys' and 'noeviction' or require('policy')
  reported_policy = policy
end

local millis, micros

-- The server's time in milliseconds and in microseconds.
local function now()
  if not millis then
    local time = redis.call('TIME')
    micros = time[1] * 1000000 + time[2]
    millis = math.floor(micros / 1000)
  end
  return millis, micros
end

-- A batch repeats its numbers. For a lone operation the table would cost more than it saves.
local texts = #KEYS > 3 and {}

-- Lua's own conversion keeps 14 digits, too few for a token. '%d' takes a third of the time of '%.0f', but a 32-bit
-- server gives it at most 11 characters.
local function text(value)
  local digits = texts and texts[value] or value == 0 and '0'
  if digits then
    return digits
  end
  local number = value + 0
  digits = number % 1 == 0 and number > 0 and number < 4e15 and string.format('%d', number)
  if not digits or (number >= 2 ^ 31 and #digits <= 11) then
    digits = string.format('%.0f', number)
  end
  if texts then
    texts[value] = digits
  end
  return digits
end

-- Has the key expire `linger` ms after it is last needed. Under a volatile policy a TTL would let the server evict it,
-- so it has none while it is needed. If PERSIST is refused it gets a new one, since an earlier one could end too soon.
local function expire(key, needed_until, linger)
  if policy ~= 'volatile' or needed_until <= now() or type(redis.pcall('PERSIST', key)) ~= 'number' then
    redis.call('PEXPIREAT', key, text(needed_until + linger))
  end
end

-- Runs operation(keys..., arguments...) for each operation. It takes up to three keys.
-- One that `grants` is answered with 'evictable' instead where no key is safe.
local function each(operation, key_count, argument_count, grants)
  if grants and policy == 'allkeys' then
    operation = function() return 'evictable' end
  end
  local taken = 1 + argument_count
  if #KEYS == key_count and key_count < 3 and not reported_policy then
    local only
    if key_count == 1 then
      only = operation(KEYS[1], unpack(ARGV, 2, taken))
    else
      only = operation(KEYS[1], KEYS[2], unpack(ARGV, 2, taken))
    end
    return { only, millis }
  end
  local BEFORE_A = 96
  local replies, arguments, differing = {}, { unpack(ARGV, 2, taken) }, { string.byte(letters, 1, -1) }
  local count, repeats, last = 0, 0, nil
  for index = 1, #KEYS / key_count do
    for position = 1, index > 1 and #differing or 0 do
      taken = taken + 1
      arguments[differing[position] - BEFORE_A] = ARGV[taken]
    end
    local reply
    if key_count == 1 then
      reply = operation(KEYS[index], unpack(arguments))
    elseif key_count == 2 then
      reply = operation(KEYS[2 * index - 1], KEYS[2 * index], unpack(arguments))
    else
      reply = operation(KEYS[3 * index - 2], KEYS[3 * index - 1], KEYS[3 * index], unpack(arguments))
    end
    repeats = reply == last and repeats + 1 or 0
    count = repeats > 1 and count or count + 1
    replies[count], last = repeats > 0 and -repeats or reply, reply
  end
  replies[#replies + 1] = millis
  replies[#replies + 1] = reported_policy
  return replies
end

-- Every call builds this table, and a ninth field would double its size.
return {
  retention = retention + 0, waiter_timeout = waiter_timeout + 0, on_cluster = letters == '*',
  policy = policy, now = now, text = text, expire = expire, each = each,
}
