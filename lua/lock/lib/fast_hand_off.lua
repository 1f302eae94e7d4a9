-- The usual release of a busy lock, at half the cost of queue.lua: from an exclusive holder with no minimum hold to a
-- live exclusive waiter, with nothing due. In any other case this gives nil and writes nothing.

local call = require('call')
local text = call.text

return function(key, list, state, id, spent)
  local mode, used, waiting, _, last, _, purge, last_deadline = string.match(state, layout.STATE_PATTERN)
  local entry = mode == 'exclusive' and used == '1' and waiting ~= '0' and redis.call('LINDEX', list, '0')
  local heir, client = string.match(entry or '', '^%l+:(([^-]+).*)$')
  if not heir then
    return nil
  end
  local format, last_token, holder, waiter, heartbeat = unpack(redis.call('HMGET', key,
    'format', 'token', layout.HOLDER .. id, entry, layout.HEARTBEAT .. client))
  local held_until, _, held_token = string.match(holder or '', layout.PLAIN_HOLDER_PATTERN)
  local zero, place, wanted, info = string.match(waiter or '', layout.WAITER_PATTERN)
  local deadline, stamp = string.match(heartbeat or '', layout.HEARTBEAT_PATTERN)
  if not (format == layout.LOCK and held_until and zero == '' and wanted == mode and deadline) then
    return nil
  end
  local now, micros = call.now()
  if math.min(tonumber(held_until), tonumber(deadline), tonumber(purge)) <= now then
    return nil
  end

  local token = text(math.max(micros, last_token + 1, held_token + spent + 1))
  redis.call('HDEL', key, layout.HOLDER .. id, layout.HOLDS .. id, 'executed', entry)
  -- The record's expiry stands, as the offer ends with a heartbeat that its last deadline covers.
  redis.call('HSET', key, 'token', token, 'newest', heir, layout.HOLDS .. heir, '1', layout.HOLDER .. heir,
    layout.holder(deadline, mode, token, text(now), '0', '0', 'offered', info),
    'state', layout.state(mode, used, text(waiting - 1), text(place + 1), last, deadline, purge,
      last_deadline))
  if waiting == '1' then
    redis.call('DEL', list)
  else
    redis.call('LTRIM', list, '1', '-1')
  end
  require('inbox').send(key, client, 'granted ' .. heir .. ' ' .. token .. ' ' .. stamp .. ' exclusive ' .. key)
  return true
end
