-- Ends a hold, or undoes a round, and wakes the waiters.
--
-- id             as given to acquire
-- min_hold_kept  'unlock' keeps the minimum hold, a number keeps that many more ms of it at most, and 'cancel' none
-- doubt          '1' when a request that can grant to this id went unanswered and may yet arrive, else '0'
-- Replies        'released', 'absent', 'forced' (evicted earlier)

local call = require('call')

return function(record, id, min_hold_kept, doubt)
  local holder = record:held_by(id)
  local reply = holder and 'released' or record:tombstone(id) == 'forced' and 'forced' or 'absent'
  if not holder and doubt == '0' then
    return reply
  end
  if holder and min_hold_kept ~= 'unlock' then
    holder.kept_until = math.min(holder.kept_until, call.now() + (tonumber(min_hold_kept) or 0))
  end
  if holder and holder.kept_until <= call.now() then
    record:remove_holder()
  else
    record:allow_when_full()
    if holder then
      holder.phase, holder.deadline = 'kept', holder.kept_until
      record:put_holder(holder, '0')
    end
  end
  if doubt == '1' then
    record:add_tombstone(id, 'ended')
  end
  record:save()
  if holder then
    record:wake()
  end
  return reply
end
