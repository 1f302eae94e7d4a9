-- Ends a claim, whether it holds or waits, and passes the lock to whoever is next.
--
-- Keys           the record, the queue's list
-- id, mode       as given to acquire
-- spent          how many tokens past its own the claim used for local hand-offs
-- min_hold_kept  'unlock' keeps the minimum hold, a number keeps that many more ms of it at most, and 'cancel' none
-- doubt          '1' when an acquire under this id went unanswered and may yet arrive, else '0'
-- Defaults       '0', 'cancel' and '0' for the last three
-- Replies        'released', 'absent', 'forced' (evicted earlier)

-- Every branch begins its writes with a deletion, which a full server allows.
local function let_go(queue, id, spent, min_hold_kept)
  local record, now = queue.record, require('call').now()
  local holder = record:holder(id)
  if not holder then
    queue:cancel(id)
    return record:tombstone(id) == 'forced' and 'forced' or 'absent'
  end
  if holder.phase == 'kept' then
    record:allow_when_full()
    return 'released'
  end
  local reply = holder.deadline > now and 'released' or 'absent'
  local most = min_hold_kept == 'unlock' and math.huge or tonumber(min_hold_kept) or 0
  local kept_until = math.min(holder.since + holder.min_hold, now + most)
  if holder.min_hold > 0 and kept_until > now then
    record:allow_when_full()
    holder.phase, holder.deadline = 'kept', kept_until
    record:put_holder(holder, '0')
  else
    record:remove_holder(holder, tonumber(spent))
  end
  return reply
end

-- As lib/call.lua would read them. Loading that would cost a lone release as much as its commands do.
local retention, asks_policy = string.match(ARGV[1], '^(%S+) %S+ (a?)')

local function release(key, list, id, mode, spent, min_hold_kept, doubt)
  spent, min_hold_kept, doubt = spent or '0', min_hold_kept or 'cancel', doubt or '0'
  local state = doubt == '0' and redis.pcall('HGET', key, 'state')
  -- The common case: the state is this id for as long as nothing but its renewals has happened on the record.
  if state == id and spent == '0' then
    redis.call('HDEL', key, 'state', layout.HOLDER .. id, layout.HOLDS .. id)
    redis.call('PEXPIRE', key, retention)
    return 'released'
  end
  local is_plain = mode == 'exclusive' or mode == 'shared'
  if is_plain and type(state) == 'string' and require('fast_release')(key, list, state, id, spent) then
    return 'released'
  end
  local queue = require('queue').open(key, list, mode)
  if not queue or (not queue.record.exists and doubt == '0') then
    return 'absent'
  end
  return queue:finish_release(id, doubt, let_go(queue, id, spent, min_hold_kept))
end

if #KEYS == 2 and asks_policy == '' then
  return release(KEYS[1], KEYS[2], unpack(ARGV, 2))
end
return require('call').each(release, 2, 5)
