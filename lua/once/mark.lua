-- Marks a job as done. It never shortens the time for which it is.
--
-- Keys      the record
-- deadline  it is done until this time on the server's clock at least, in ms; or '0'
-- span      it is done for this many ms from now at least; or '0'
-- Replies   'done', 'conflict'

local call = require('call')

local function mark(key, deadline, span)
  local signal = require('signal').open(key, 'once/1')
  if not signal then
    return 'conflict'
  end
  local done_until = math.max(tonumber(signal.state or 0), tonumber(deadline), span ~= '0' and call.now() + span or 0)
  signal:keep_until(done_until + call.retention)
  signal:save(call.text(done_until))
  return 'done'
end

return call.each(mark, 1, 2)
