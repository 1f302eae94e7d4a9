-- Removes one holder by force, tells its client, and passes the lock on.
--
-- Keys      the record, the queue's list
-- id        the holder, as status gave it. Naming it keeps a late call away from later holders
-- mode      any mode of the kind expected: a number for a semaphore
-- token     the holder's token, as status gave it; '0' for whichever of its client's tasks has the grant
-- Replies   'forced' (by this call or an earlier one), 'absent', 'conflict'

local call = require('call')

local function evict(key, list, id, mode, token)
  local queue = require('queue').open(key, list, mode)
  if not queue then
    return 'conflict'
  end
  local record = queue.record
  local holder = record:holder(id)
  if not holder or (token ~= '0' and token ~= record:present_token(holder)) then
    return record:tombstone(id) == 'forced' and 'forced' or 'absent'
  end
  record:remove_holder(holder)
  record:add_tombstone(id, 'forced')
  queue:notify(id, 'revoked ' .. id)
  queue:catch_up()
  queue:save()
  return queue:reply('forced')
end

return call.each(evict, 2, 3)
