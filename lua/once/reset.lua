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

-- Until when some key is done. A large record is not read, and keeps the time that it has.
local function latest_key(signal)
  local fields, is_large = require('scan')(signal.key, '')
  local latest = is_large and tonumber(signal:get('keys:latest')) or 0
  for index = 1, #fields, 2 do
    latest = math.max(latest, string.find(fields[index], '^key:') and Signal.parse(fields[index + 1]) or 0)
  end
  return latest
end

local function reset(key, id, run, memory)
  local signal, done_until = mark.open(key)
  if not signal then
    return 'conflict'
  end
  local now, reply = call.now(), signal:get('reset:' .. id) or mark.earlier_reply(signal, 'calls:reset', id)
  if not reply then
    local was_done, latest = done_until > now or signal:get('keys:latest'), 0
    if run ~= '' then
      was_done = mark.key_done_until(signal, run) > now
      redis.call('HDEL', key, 'key:' .. run)
      latest = latest_key(signal)
      signal:put('keys:latest', latest, call.text(latest))
    end
    if run == '' or math.max(latest, done_until) <= now then
      local completes, resets = signal:get('calls:complete'), signal:get('calls:reset')
      redis.call('DEL', key)
      signal = Signal.open(key, 'once/1')
      signal:put('calls:complete', now + memory, completes or ';')
      signal:put('calls:reset', now + memory, resets or ';')
    end
    reply = was_done and 'reset 1' or 'reset 0'
    signal:put('reset:' .. id, now + memory, reply)
    mark.note_reply(signal, 'calls:reset', id, reply)
  end
  signal:save(signal.state or '0')
  return reply
end

return call.each(reset, 1, 3)
