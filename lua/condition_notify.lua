-- Starts a condition's next round, which wakes everyone who saw an earlier one.
--
-- A client's serials rise as its calls begin. So once a serial has run, every call with a lower one has had a
-- notification since it began, and one note for each client is enough to turn away repeats.
--
-- Keys     the record
-- id       this request: '<client>-<serial>'
-- memory   how long to turn away a repeat, in ms
-- Replies  'notified', 'conflict'

local call = require('call')
local Board = require('board')

local function notify(key, id, memory)
  local board = Board.open(key, 'condition/1')
  if not board then
    return 'conflict'
  end
  local now, micros = call.now()
  local client, serial = string.match(id, '^(%x+)%-(%d+)$')
  if tonumber(serial) > tonumber(board:note('done:' .. client) or 0) then
    board:put('done:' .. client, now + memory, serial)
    board:save(call.text(math.max(micros, (board.state or 0) + 1)), true)
  end
  return 'notified'
end

return call.each(notify, 1, 2)
