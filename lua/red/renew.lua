-- Extends a hold, and stores its token and hold count.
--
-- id        as given to acquire
-- serial    greater with each renewal, and the same on every node
-- token     the token that the quorum settled on
-- lease     the least time that it should have left, in ms; '0' only checks
-- min_hold  how much longer it must outlast a release or a crash, in ms
-- holds     the hold count, which is taken only with a greater...
-- revision  ...number than the last, so that a late call cannot undo a newer one
-- young     as given to acquire
-- info      '' to extend only; else as given to acquire, to bring a valid hold to a free node that missed it
-- Replies   'renewed', 'absent', 'forced' (evicted), or 'duplicate': renewed, but the server has had this serial or a
--           later one, perhaps under another address, and must not count twice

local call = require('call')

return function(record, id, serial, token, lease, min_hold, holds, revision, young, info)
  local now = call.now()
  local holder = record:held_by(id)
  local is_newer = not holder or tonumber(revision) > tonumber(holder.revision)
  if holder and holder.phase == 'held' then
    record:allow_when_full()
  elseif info == '' or record.holder or record:tombstone(id) then
    return record:tombstone(id) == 'forced' and 'forced' or 'absent'
  else
    holder = { id = id, deadline = 0, since = now, kept_until = 0, phase = 'held', info = info }
  end
  if min_hold ~= '0' then
    holder.kept_until = math.max(holder.kept_until, now + tonumber(min_hold))
  end
  holder.token, holder.deadline = token, math.max(holder.deadline, now + tonumber(lease), holder.kept_until)
  holder.revision = is_newer and revision or holder.revision
  local is_duplicate = tonumber(serial) <= (record:last_renewal(id) or -1)
  record:put_holder(holder, is_newer and holds or nil, young, not is_duplicate and serial)
  record:save()
  return is_duplicate and 'duplicate' or 'renewed'
end
