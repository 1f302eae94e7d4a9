-- Notes how many tasks wait inside one client, for one waiter timeout.
--
-- Keys     the record of local waiters
-- client   the client's id
-- count    how many, which '<ms of the longest wait> <info>' may follow
-- Replies  'noted', 'conflict'

local call = require('call')

local function report(key, client, count)
  local signal = require('signal').open(key, 'waiting/1')
  if not signal then
    return 'conflict'
  end
  signal:put('client:' .. client, call.now() + call.waiter_timeout, count)
  signal:save('')
  return 'noted'
end

return call.each(report, 1, 2)
