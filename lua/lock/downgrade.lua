-- Turns an exclusive hold into a shared one, or gives back some permits, and lets in the waiters that now fit.
--
-- Keys       the record, the queue's list
-- id, token  the hold
-- mode       'shared', or the most permits that it keeps
-- Replies    'renewed', 'lost'

local call = require('call')

local function downgrade(key, list, id, token, mode)
  local queue = require('queue').open(key, list, mode)
  local holder = queue and queue.record:live_holder(id, token)
  if not holder then
    return 'lost'
  end
  local record = queue.record
  record:allow_when_full()
  if not record.permits then
    holder.mode, record.mode = 'shared', 'shared'
  elseif tonumber(mode) < tonumber(holder.mode) then
    holder.mode, record.used = mode, record.used - tonumber(holder.mode) + tonumber(mode)
  end
  record:put_holder(holder)
  queue:catch_up()
  queue:save()
  return queue:reply('renewed')
end

return call.each(downgrade, 2, 3)
