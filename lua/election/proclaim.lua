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
  record:allow_when_full()
  require('leader').set(key, id, token, serial, value)
  if watchers.exists then
    watchers:save('-', true)
  end
  return watchers:reply('proclaimed')
end

return call.each(proclaim, 2, 4)
