-- Who holds the lock on this node. Writes nothing.
--
-- Replies  'free', 'holder <id> <revision> <renewed: true or false> <hold count> <token> <ms held> <ms left> <info>'

local call = require('call')
local text = call.text

return function(record)
  local holder, now = record.holder, call.now()
  return holder and table.concat({
    'holder', holder.id, holder.revision, tostring(record:last_renewal(holder.id) ~= nil),
    record:hold_count(), holder.token,
    text(math.max(now - holder.since, 0)), text(holder.deadline - now), holder.info,
  }, ' ') or 'free'
end
