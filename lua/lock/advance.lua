-- Goes on removing expired holders and granting to waiters, after a reply that was unfinished.
--
-- Keys     the record, the queue's list
-- Replies  'done'

local call = require('call')

local function advance(key, list)
  local queue = require('queue').open(key, list)
  if not queue or not queue.record.exists then
    return 'done'
  end
  queue.record:allow_when_full()
  queue:catch_up()
  queue:save()
  return queue:reply('done')
end

return call.each(advance, 2, 0)
