-- The usual way into a busy lock's queue, at half the cost of queue.lua: a new claim that has to wait, with nothing
-- due. In any other case this gives nil and leaves the keys as they were.
--
-- Neither this nor a reader's fast release looks at the head of the queue. A writer that has died there is dropped by
-- the next heartbeat of any waiter, if the purge does not come first.

local call = require('call')
local text = call.text

-- The share of the waiter timeout for which a heartbeat counts as just written. A busy client then writes few.
local FRESH = 1 / 64

-- Gives false if the list is not the one that `waiting` describes.
local function push(list, entry, waiting)
  if waiting == 0 and redis.call('EXISTS', list) == 1 then
    return false
  end
  if redis.call('RPUSH', list, entry) > waiting then
    return true
  end
  redis.call('LTRIM', list, '0', '-2')
  return false
end

return function(key, list, id, mode, stamp, info, seen)
  local entry, client = layout.WAITER .. id, layout.HEARTBEAT .. layout.client_of(id)
  local format, token, state, heartbeat, holder, waiter, tombstone = unpack(redis.pcall('HMGET', key,
    'format', 'token', 'state', client, layout.HOLDER .. id, entry, layout.TOMBSTONE .. id))
  if format ~= layout.LOCK or not state or holder or waiter or tombstone then
    return nil
  end
  local held_as, used, waiting, first, last, expiry, purge, last_deadline = string.match(state, layout.STATE_PATTERN)
  if not held_as or (mode == 'shared' and held_as == 'shared' and waiting == '0') then
    return nil
  end
  local now, micros = call.now()
  local time_left, purge_at = expiry - now, purge + 0
  waiting = waiting + 0
  if time_left <= 0 or (purge_at > 0 and purge_at <= now) or not push(list, entry, waiting) then
    return nil
  end

  local old_deadline, old_stamp = string.match(heartbeat or layout.NO_HEARTBEAT, layout.HEARTBEAT_PATTERN)
  local deadline, latest = old_deadline + 0, last_deadline + 0
  if deadline < now + call.waiter_timeout * (1 - FRESH) or deadline > latest then
    deadline = math.max(deadline, now + call.waiter_timeout)
    latest = math.max(latest, deadline)
    stamp = stamp + 0 > old_stamp + 0 and stamp or old_stamp
    redis.call('HSET', key, client, layout.heartbeat(text(deadline), stamp))
    purge = (purge_at == 0 or deadline < purge_at) and text(deadline) or purge
    last_deadline = text(latest)
    call.expire(key, latest, call.retention)
  end
  local place = text(math.max(micros, last + 1))
  first = waiting == 0 and place or first
  redis.call('HSET', key, entry, layout.waiter(place, mode, info), 'token', seen + 0 > token + 0 and seen or token,
    'state', layout.state(held_as, used, text(waiting + 1), first, place, expiry, purge, last_deadline))
  -- Also after a fresh heartbeat, which may be older than this list and outlast it.
  call.expire(list, latest, call.retention)
  return 'queued ' .. place .. ' ' .. text(time_left)
end
