-- Keeps one client's waiters alive, and passes on a lock whose holder has expired.
--
-- Keys     the record, the queue's list
-- client   the client's id
-- kind     any mode for a lock; for a semaphore, the size of a waiter's handle
-- stamp    a number that a handed-off grant echoes
-- Replies  'waiting <first place> <last place> <ms until a holder may expire>', 'conflict'.
--          A waiter whose place is outside that range was granted or dropped, and must ask again.

local call = require('call')
local text = call.text

local function heartbeat(key, list, client, kind, stamp)
  local queue = require('queue').open(key, list, kind)
  if not queue then
    return 'conflict'
  end
  local record = queue.record
  if record.waiting > 0 then
    record:allow_when_full()
    record:note_size(kind)
    queue:heartbeat(client, stamp)
    queue:catch_up()
    queue:save()
  end
  if record.waiting == 0 then
    return queue:reply('waiting 0 0 0')
  end
  return queue:reply('waiting ' .. text(record.first) .. ' ' .. text(record.last) .. ' ' .. queue:time_to_expiry())
end

return call.each(heartbeat, 2, 3)
