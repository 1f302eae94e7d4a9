-- Starts a condition's next round, which wakes everyone who saw an earlier one.
--
-- A client's serials rise as its calls begin. So once a serial has run, every call with a lower one has had a
-- notification since it began, and one entry for each client is enough to turn away repeats.
--
-- Keys     the record
-- id       this request: '<client>-<serial>'
-- memory   how long to turn away a repeat, in ms
-- Replies  'notified', 'conflict'

local call = require('call')
local Signal = require('signal')

local function notify(key, id, memory)
  local signal = Signal.open(key, 'condition/1')
  if not signal then
    return 'conflict'
  end
  local now, micros = call.now()
  local client, serial = string.match(id, '^(%x+)%-(%d+)$')
  local is_new = tonumber(serial) > tonumber(signal:get('done:' .. client) or 0)
  local round = tonumber(signal.state or 0)
  if is_new then
    round = math.max(micros, round + 1)
    signal:put('done:' .. client, now + memory, serial)
  end
  -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
  signal:save(call.text(round), is_new)
  return signal:reply('notified')
end

return call.each(notify, 1, 2)
