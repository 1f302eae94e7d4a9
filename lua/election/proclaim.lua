-- Sets or withdraws the leader's value, and wakes the watchers.
--
-- The value is a field of the lock's record, so it lasts as long as the hold and counts only while that stands.
--
-- Keys       the lock's record, the watchers' record
-- id, token  the hold
-- serial     rises with each call, so that a late one cannot undo a newer one
-- value      '=<value>', '?' for the hold's present value or else an empty one, or '' to resign
-- Replies    'proclaimed', 'lost', 'conflict'

local call = require('call')

local function proclaim(key, watchers_key, id, token, serial, value)
  local record = require('record').open(key, 'exclusive')
  if not record or not record:live_holder(id, token) then
    return 'lost'
  end
  local watchers = require('signal').open(watchers_key, 'election/1')
  if not watchers then
    return 'conflict'
  end
  local leader = redis.call('HGET', key, 'leader') or ''
  local last_id, last_serial, last_value = string.match(leader, '^(%S+) %d+ (%d+) (.*)$')
  if value == '?' then
    value = last_id == id and last_value ~= '' and last_value or '='
  end
  if last_id ~= id or tonumber(serial) > tonumber(last_serial) then
    leader = id .. ' ' .. token .. ' ' .. serial .. ' ' .. value
  end
  record:allow_when_full()
  -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
  redis.call('HSET', key, 'leader', leader)
  if watchers.exists then
    watchers:save('-', true)
  end
  return watchers:reply('proclaimed')
end

return call.each(proclaim, 2, 4)
