-- Reads a condition's round, and asks for a hint when it changes.
--
-- A new record starts from the server's time, so losing the record wakes its waiters rather than hide a notification.
--
-- Keys     the record
-- client   the waiter's client
-- info     '<pid> <host> <label>'
-- Replies  'round <round>', 'conflict'

local call = require('call')
local Signal = require('signal')

local function watch(key, client, info)
  local signal = Signal.open(key, 'condition/1')
  if not signal then
    return 'conflict'
  end
  local _, micros = call.now()
  local round = signal.state or call.text(micros)
  signal:watch(client, info)
  signal:save(round)
  return 'round ' .. round
end

return call.each(watch, 1, 2)
