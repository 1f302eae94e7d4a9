-- The usual release of a busy lock, at half the cost of queue.lua: from an exclusive holder with no minimum hold to a
-- live exclusive waiter, with nothing due. In any other case this gives nil and writes nothing.

local call = require('call')
local text = call.text

local STATE = '^exclusive 1 ([1-9]%d*) %d+ (%d+) %d+ (%d+) (%d+)$'

return function(key, list, state, id, spent)
  local waiting, last, tidy, horizon = string.match(state, STATE)
  local entry = waiting and redis.call('LINDEX', list, '0')
  local heir, client = string.match(entry or '', '^waiter:(([^-]+).*)$')
  if not heir then
    return nil
  end
  local format, last_token, holder, waiter, heartbeat = unpack(redis.call('HMGET', key,
    'format', 'token', 'holder:' .. id, entry, 'client:' .. client))
  local held_until, held_token = string.match(holder or '', '^(%d+) exclusive (%d+) %d+ 0 ')
  local place, info = string.match(waiter or '', '^([1-9]%d*) exclusive (.*)$')
  local deadline, stamp = string.match(heartbeat or '', '^(%d+) (%d+)$')
  if not (format == 'lock/1' and held_until and place and deadline) then
    return nil
  end
  local now, micros = call.now()
  if math.min(tonumber(held_until), tonumber(deadline), tonumber(tidy)) <= now then
    return nil
  end

  local token = text(math.max(micros, last_token + 1, held_token + spent + 1))
  redis.call('HDEL', key, 'holder:' .. id, 'holds:' .. id, 'executed', entry)
  -- The record's expiry stands, as the offer ends with a heartbeat that `horizon` covers.
  redis.call('HSET', key, 'token', token, 'newest', heir, 'holds:' .. heir, '1',
    'holder:' .. heir, deadline .. ' exclusive ' .. token .. ' ' .. text(now) .. ' 0 0 offered ' .. info,
    'state', 'exclusive 1 ' .. text(waiting - 1) .. ' ' .. text(place + 1) .. ' ' .. last .. ' ' .. deadline .. ' '
      .. tidy .. ' ' .. horizon)
  if waiting == '1' then
    redis.call('DEL', list)
  else
    redis.call('LTRIM', list, '1', '-1')
  end
  require('inbox').send(key, client, 'granted ' .. heir .. ' ' .. token .. ' ' .. stamp .. ' exclusive ' .. key)
  return true
end
