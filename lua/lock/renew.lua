-- Extends a hold and records its hold count. It never re-creates one. One key, so it works while a slot migrates.
--
-- Keys      the record
-- id        as given to acquire
-- kind      any mode for a lock; for a semaphore, the size of the holder's handle, or '0' if it has none
-- token     the grant's token: the same id granted anew is another hold
-- lease     the least time that it should have left, in ms; '0' only checks
-- min_hold  how much longer it must outlast a release or a crash, in ms
-- spent     how many tokens past its own the claim has used for local hand-offs, and...
-- holds     ...the hold count. Both are taken only with a greater...
-- revision  ...number than the last, so that a late call cannot undo a newer one
-- Replies   'renewed', 'lost'

local call = require('call')

-- The common case, without the cost of loading the record: more time for a holder that is alone on it.
local function extend_alone(key, id, token, lease, revision)
  local field = layout.HOLDER .. id
  local format, state, holder = unpack(redis.pcall('HMGET', key, 'format', 'state', field))
  if format ~= layout.LOCK or state ~= id or not holder then
    return false
  end
  local old_deadline, its_token, its_revision = string.match(holder, layout.PLAIN_HOLDER_PATTERN)
  local now = call.now()
  if its_token ~= token or its_revision ~= revision or old_deadline + 0 <= now then
    return false
  end
  local deadline = math.max(old_deadline + 0, now + lease)
  holder = call.text(deadline) .. string.sub(holder, #old_deadline + 1)
  -- A full server refuses this, and the general way gets past that.
  if type(redis.pcall('HSET', key, field, holder)) ~= 'number' then
    return false
  end
  call.expire(key, deadline, call.retention)
  return true
end

local function renew(key, id, kind, token, lease, min_hold, spent, holds, revision)
  if min_hold == '0' and extend_alone(key, id, token, lease, revision) then
    return 'renewed'
  end
  local record = require('record').open(key, kind)
  local holder = record and record:live_holder(id, token)
  if not holder then
    return 'lost'
  end
  record:allow_when_full()
  record:note_size(kind)
  holder.phase = 'held'
  if min_hold ~= '0' then
    holder.min_hold = math.max(holder.min_hold, call.now() - holder.since + min_hold)
  end
  holder.deadline = math.max(holder.deadline, call.now() + lease, holder.since + holder.min_hold)
  local is_newer = tonumber(revision) > holder.revision
  holder.revision = math.max(holder.revision, tonumber(revision))
  if record.used == record.weight(holder.mode) then
    -- It is the only holder, so nothing expires before it does.
    record.expiry = 0
  end
  record:put_holder(holder, is_newer and holds or nil)
  if is_newer and spent ~= '0' then
    redis.call('HSET', key, 'handed', token .. ' ' .. call.text(token + spent))
  end
  record:save()
  return 'renewed'
end

return call.each(renew, 1, 8)
