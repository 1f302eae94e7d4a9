-- The usual way into a busy lock's queue, at half the cost of queue.lua: a new exclusive claim behind an exclusive
-- holder, with nothing due. In any other case this gives nil and leaves the keys as they were.

local call = require('call')
local text = call.text

local STATE = '^(exclusive %d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$'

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
  local entry, client = 'waiter:' .. id, 'client:' .. string.match(id, '^[^-]+')
  local format, token, state, heartbeat, holder, waiter, tombstone = unpack(redis.pcall('HMGET', key,
    'format', 'token', 'state', client, 'holder:' .. id, entry, 'gone:' .. id))
  if format ~= 'lock/1' or not state or holder or waiter or tombstone then
    return nil
  end
  local held, waiting, first, last, expiry, tidy, horizon = string.match(state, STATE)
  if not held then
    return nil
  end
  local now, micros = call.now()
  local time_left = expiry - now
  waiting, tidy, horizon = tonumber(waiting), tonumber(tidy), tonumber(horizon)
  if time_left <= 0 or (tidy > 0 and tidy <= now) or not push(list, entry, waiting) then
    return nil
  end

  local place = text(math.max(micros, last + 1))
  local old_deadline, old_stamp = string.match(heartbeat or '0 0', '^(%d+) (%d+)$')
  local deadline = math.max(tonumber(old_deadline), now + call.waiter_timeout)
  local new_horizon = math.max(horizon, deadline)
  redis.call('HSET', key, entry, place .. ' exclusive ' .. info,
    client, text(deadline) .. ' ' .. (tonumber(stamp) > tonumber(old_stamp) and stamp or old_stamp),
    'token', tonumber(seen) > tonumber(token) and seen or token,
    'state', held .. ' ' .. text(waiting + 1) .. ' ' .. (waiting == 0 and place or first) .. ' ' .. place .. ' '
      .. expiry .. ' ' .. text(tidy > 0 and math.min(tidy, deadline) or deadline) .. ' ' .. text(new_horizon))
  local expires = text(new_horizon + call.retention)
  if new_horizon > horizon then
    redis.call('PEXPIREAT', key, expires)
  end
  redis.call('PEXPIREAT', list, expires)
  return 'queued ' .. place .. ' ' .. text(time_left)
end
