-- The usual way into a busy lock's queue, at half the cost of queue.lua: a new exclusive claim behind an exclusive
-- holder, with nothing due. In any other case this gives nil and leaves the keys as they were.

local call = require('call')
local text = call.text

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

return function(key, list, id, stamp, info, seen)
  local entry, client = layout.WAITER .. id, layout.HEARTBEAT .. string.match(id, '^[^-]+')
  local format, token, state, heartbeat, holder, waiter, tombstone = unpack(redis.pcall('HMGET', key,
    'format', 'token', 'state', client, layout.HOLDER .. id, entry, layout.TOMBSTONE .. id))
  if format ~= layout.LOCK or not state or holder or waiter or tombstone then
    return nil
  end
  local mode, used, waiting, first, last, expiry, purge, last_deadline = string.match(state, layout.STATE_PATTERN)
  if mode ~= 'exclusive' then
    return nil
  end
  local now, micros = call.now()
  local time_left = expiry - now
  waiting, purge, last_deadline = tonumber(waiting), tonumber(purge), tonumber(last_deadline)
  if time_left <= 0 or (purge > 0 and purge <= now) or not push(list, entry, waiting) then
    return nil
  end

  local place = text(math.max(micros, last + 1))
  local old_deadline, old_stamp = string.match(heartbeat or layout.NO_HEARTBEAT, layout.HEARTBEAT_PATTERN)
  local deadline = math.max(tonumber(old_deadline), now + call.waiter_timeout)
  local latest = math.max(last_deadline, deadline)
  stamp = tonumber(stamp) > tonumber(old_stamp) and stamp or old_stamp
  redis.call('HSET', key, entry, layout.waiter(place, mode, info),
    client, layout.heartbeat(text(deadline), stamp),
    'token', tonumber(seen) > tonumber(token) and seen or token,
    'state', layout.state(mode, used, text(waiting + 1), waiting == 0 and place or first, place,
      expiry, text(purge > 0 and math.min(purge, deadline) or deadline), text(latest)))
  if latest > last_deadline then
    call.expire(key, latest, call.retention)
  end
  call.expire(list, latest, call.retention)
  return 'queued ' .. place .. ' ' .. text(time_left)
end
