-- The leader's value, which is a field of the lock's record: '<id> <token> <serial> <value>'.

local leader = {}

-- The arguments are proclaim's.
function leader.set(key, id, token, serial, value)
  local stored = redis.call('HGET', key, 'leader') or ''
  local last_id, last_serial, last_value = string.match(stored, '^(%S+) %d+ (%d+) (.*)$')
  if value == '?' then
    value = last_id == id and last_value ~= '' and last_value or '='
  end
  if last_id ~= id or tonumber(serial) > tonumber(last_serial) then
    stored = id .. ' ' .. token .. ' ' .. serial .. ' ' .. value
  end
  -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
  redis.call('HSET', key, 'leader', stored)
end

return leader
