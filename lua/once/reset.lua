-- Forgets that a job is done.
--
-- Keys     the job's mark, and its resets: a 'resets/1' of lib/signal.lua, with each one's reply as 'reset:<id>'.
--          They have a record of their own, since the mark may be too large to read before it is deleted
-- id       this request, so that a repeat does not forget a later success
-- run      the key to forget, or '' for everything
-- memory   how long to turn away a repeat, in ms
-- Replies  'reset 1' if something was done, 'reset 0', 'conflict'

local call = require('call')
local mark = require('mark')
local Signal = require('signal')

-- Until when some key is done. A large record is not read, and keeps the time that it has.
local function latest_key(signal)
  local fields, is_large = require('scan')(signal.key, '')
  local latest = is_large and tonumber(signal:get('keys:latest')) or 0
  for index = 1, #fields, 2 do
    latest = math.max(latest, string.find(fields[index], '^key:') and Signal.parse(fields[index + 1]) or 0)
  end
  return latest, is_large
end

-- Starts the record anew, with only what turns away a success that is sent again.
local function clear(old, until_time)
  local completes = old:get('calls:complete')
  redis.call('DEL', old.key)
  -- A slot that is migrating refuses a key that is missing. The reset must be recorded all the same.
  if completes and redis.pcall('EXISTS', old.key) == 0 then
    local signal = Signal.open(old.key, 'once/1')
    signal:put('calls:complete', until_time, completes)
    signal:save('0')
  end
end

-- Says whether there was anything to forget.
local function forget(signal, done_until, run, memory)
  local now = call.now()
  if run == '' then
    local was_done = done_until > now or signal:get('keys:latest')
    clear(signal, now + memory)
    return was_done
  end
  local was_done = mark.key_done_until(signal, run) > now
  redis.call('HDEL', signal.key, 'key:' .. run)
  local latest, is_large = latest_key(signal)
  if is_large or math.max(latest, done_until) > now then
    signal:put('keys:latest', latest, call.text(latest))
    signal:save(signal.state or '0')
  else
    clear(signal, now + memory)
  end
  return was_done
end

local function reset(key, resets_key, id, run, memory)
  local resets = Signal.open(resets_key, 'resets/1')
  local signal, done_until = mark.open(key)
  if not signal or not resets then
    return 'conflict'
  end
  local reply = resets:get('reset:' .. id)
  if not reply then
    reply = forget(signal, done_until, run, memory) and 'reset 1' or 'reset 0'
    resets:put('reset:' .. id, call.now() + memory, reply)
  end
  -- Written even for a repeat: WAIT vouches only for what its own connection wrote.
  resets:save('-')
  return reply
end

return call.each(reset, 2, 3)
