-- The usual acquire and release, at half the cost of record.lua: nobody else holds or waits, and there is no minimum
-- hold. In any other case each gives nil and writes nothing. They take the same arguments as the general ones.

local call = require('call')
local text = call.text

local function acquire(key, id, proposal, lease, min_hold, _, young, info)
  local format, last, holder, gone = unpack(redis.pcall('HMGET', key, 'format', 'token', 'holder', 'gone'))
  if holder or min_hold ~= '0' or (gone and string.find(gone, id, 1, true))
    or (format ~= layout.FORMAT and redis.call('EXISTS', key) == 1) then
    return nil
  end
  local now, micros = call.now()
  local wanted = proposal + 0
  if math.abs(wanted - micros) > layout.TOLERANCE or wanted <= (last or 0) + 0 then
    return nil
  end
  local deadline = now + lease
  holder = layout.holder(id, text(deadline), proposal, text(now), '0', '0', 'held', info)
  if young == '' then
    redis.call('HSET', key, 'format', layout.FORMAT, 'token', proposal, 'holder', holder, layout.HOLDS .. id, '1')
  else
    redis.call('HSET', key, 'format', layout.FORMAT, 'token', proposal, 'holder', holder, layout.HOLDS .. id, '1',
      'young', id .. ' ' .. young)
  end
  call.expire(key, math.max(deadline, math.ceil((wanted + layout.TOLERANCE) / 1000)), call.retention)
  return 'granted'
end

local function release(key, id, _, doubt)
  local format, token, holder, waiters = unpack(redis.pcall('HMGET', key, 'format', 'token', 'holder', 'waiters'))
  local is_ours = format == layout.FORMAT and holder and string.sub(holder, 1, #id) == id
  local deadline = is_ours and string.match(holder, layout.PLAIN_HOLDER_PATTERN, #id + 1)
  local now = call.now()
  if not deadline or waiters or doubt ~= '0' or deadline + 0 <= now then
    return nil
  end
  redis.call('HDEL', key, 'holder', layout.HOLDS .. id)
  call.expire(key, math.max(now, math.ceil((token + layout.TOLERANCE) / 1000)), call.retention)
  return 'released'
end

return { acquire = acquire, release = release }
