-- Forgets that a job is done.
--
-- Keys     the job's mark
-- id       this request, so that a repeat does not forget a later success
-- run      the key to forget, or '' for everything
-- memory   how long to turn away a repeat, in ms
-- Replies  'reset 1' if something was done, 'reset 0', 'conflict'

local call = require('call')
local mark = require('mark')
local Signal = require('signal')

-- Until when some key is done, and the record's fields. A large one is not read, and keeps the time that it has.
local function latest_key(signal)
  local fields, is_large = require('scan')(signal.key, '')
  local latest = is_large and tonumber(signal:get('keys:latest')) or 0
  for index = 1, #fields, 2 do
    latest = math.max(latest, string.find(fields[index], '^key:') and Signal.parse(fields[index + 1]) or 0)
  end
  return latest, not is_large and fields
end

-- Starts the record anew, with only what turns away repeats. `fields` are those that were read of it.
local function clear(old, fields, until_time)
  local completes, resets = old:get('calls:complete'), old:get('calls:reset')
  redis.call('DEL', old.key)
  local signal = Signal.open(old.key, 'once/1')
  signal:put('calls:complete', until_time, completes or ';')
  signal:put('calls:reset', until_time, resets or ';')
  for index = 1, #fields, 2 do
    if string.find(fields[index], '^reset:') then
      signal:put(fields[index], Signal.parse(fields[index + 1]))
    end
  end
  return signal
end

local function reset(key, id, run, memory)
  local signal, done_until = mark.open(key)
  if not signal then
    return 'conflict'
  end
  local now, reply = call.now(), signal:get('reset:' .. id) or mark.earlier_reply(signal, 'calls:reset', id)
  if not reply then
    local was_done, latest = done_until > now or signal:get('keys:latest'), 0
    local fields = {}
    if run ~= '' then
      was_done = mark.key_done_until(signal, run) > now
      redis.call('HDEL', key, 'key:' .. run)
      latest, fields = latest_key(signal)
      signal:put('keys:latest', latest, call.text(latest))
    end
    if run == '' or (fields and math.max(latest, done_until) <= now) then
      signal = clear(signal, fields, now + memory)
    end
    reply = was_done and 'reset 1' or 'reset 0'
    signal:put('reset:' .. id, now + memory, reply)
    mark.note_reply(signal, 'calls:reset', id, reply)
  end
  signal:save(signal.state or '0')
  return reply
end

return call.each(reset, 1, 3)
