-- The usual release of a busy lock, at half the cost of queue.lua: by a holder with no minimum hold, with nothing due.
-- Either other readers stay, or a live writer is next. In any other case this gives nil and writes nothing.

local call = require('call')
local text = call.text

return function(key, list, state, id, spent)
  local mode, used, waiting, first, last, expiry, purge, last_deadline = string.match(state, layout.STATE_PATTERN)
  local readers_stay = mode == 'shared' and used ~= '1' and spent == '0'
  local entry = used == '1' and waiting ~= '0' and redis.call('LINDEX', list, '0')
  local heir = entry and string.find(entry, '-', #layout.WAITER + 1, true) and string.sub(entry, #layout.WAITER + 1)
  if not (readers_stay or heir) then
    return nil
  end
  local field, client = layout.HOLDER .. id, heir and layout.client_of(heir)
  local format, holder, last_token, upgradable, waiter, heartbeat = unpack(redis.call('HMGET', key,
    'format', field, 'token', 'upgradable', entry or '', client and layout.HEARTBEAT .. client or ''))
  local held_until, held_token = string.match(holder or '', layout.PLAIN_HOLDER_PATTERN)
  if format ~= layout.LOCK or not held_until then
    return nil
  end
  local now, micros = call.now()
  if held_until + 0 <= now or (purge ~= '0' and purge + 0 <= now) then
    return nil
  end

  if readers_stay then
    -- Only an upgrade or an upgradable reader can be let in while other readers hold.
    if upgradable or expiry + 0 <= now then
      return nil
    end
    redis.call('HDEL', key, field, layout.HOLDS .. id)
    redis.call('HSET', key, 'state',
      layout.state(mode, text(used - 1), waiting, first, last, expiry, purge, last_deadline))
    return true
  end

  local zero, place, wanted, info = string.match(waiter or '', layout.WAITER_PATTERN)
  local deadline, stamp = string.match(heartbeat or layout.NO_HEARTBEAT, layout.HEARTBEAT_PATTERN)
  if zero ~= '' or wanted ~= 'exclusive' or deadline + 0 <= now then
    return nil
  end
  local token = text(math.max(micros, last_token + 1, held_token + spent + 1))
  redis.call('HDEL', key, field, layout.HOLDS .. id, 'executed', entry)
  -- The record's expiry stands, as the offer ends with a heartbeat that its last deadline covers.
  redis.call('HSET', key, 'token', token, 'newest', heir, layout.HOLDS .. heir, '1', layout.HOLDER .. heir,
    layout.holder(deadline, wanted, token, text(now), '0', '0', 'offered', info),
    'state', layout.state(wanted, used, text(waiting - 1), text(place + 1), last, deadline, purge, last_deadline))
  if waiting == '1' then
    redis.call('DEL', list)
  else
    redis.call('LTRIM', list, '1', '-1')
  end
  require('inbox').send(key, client, 'granted ' .. heir .. ' ' .. token .. ' ' .. stamp .. ' exclusive ' .. key)
  return true
end
