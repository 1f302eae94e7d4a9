-- Sets a semaphore's size, and lets in the waiters that now fit. Holders above a smaller size finish undisturbed.
--
-- Keys     the record, the queue's list
-- id       this request, so that a repeat cannot undo a later resize
-- permits  the new size
-- pinned   '1' keeps the size while the semaphore is idle, and '0' does not
-- memory   how long to turn away a repeat, in ms
-- Replies  'resized', 'conflict'

local call = require('call')

local function resize(key, list, id, permits, pinned, memory)
  local queue = require('queue').open(key, list, permits)
  if not queue then
    return 'conflict'
  end
  local record = queue.record
  if not record:tombstone(id) then
    redis.call('HSET', key, 'permits', permits, 'resized', call.text(call.now() + memory))
    record.permits, record.is_pinned = tonumber(permits), pinned == '1'
    redis.call('HDEL', key, 'disputed')
    if record.is_pinned then
      redis.call('HSET', key, 'pinned', '1')
    else
      redis.call('HDEL', key, 'pinned')
    end
    record:add_tombstone(id, 'ended', memory)
    queue:catch_up()
    queue:save()
  end
  return queue:reply('resized')
end

return call.each(resize, 2, 4)
