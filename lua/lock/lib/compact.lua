-- Takes the entries of cancelled waiters out of a queue's list, where they pile up while its head does not move.

local call = require('call')
local text = call.text

local WINDOW = 256

local entries_left = WINDOW

-- Copies the entries that still wait to the back, so that the trim at the end takes all the old ones.
local function rewrite(queue)
  local entries = redis.call('LRANGE', queue.list, text(queue.passed), '-1')
  queue.passed = queue.length
  for _, entry in ipairs(entries) do
    if redis.call('HEXISTS', queue.record.key, entry) == 1 then
      queue.length = redis.call('RPUSH', queue.list, entry)
    end
  end
end

-- Blanks the cancelled entries in one window of a long list, and removes the blanks. Over half of the list is
-- cancelled, so a window taken at random will do. Gives false if an ACL refuses these commands.
local function remove_some(queue, size)
  local first = queue.passed + (call.now() + size) % math.ceil(size / WINDOW) * WINDOW
  local blanks = 0
  for offset, entry in ipairs(redis.call('LRANGE', queue.list, text(first), text(first + WINDOW - 1))) do
    if redis.call('HEXISTS', queue.record.key, entry) == 0 then
      if redis.pcall('LSET', queue.list, text(first + offset - 1), '').err then
        return false
      end
      blanks = blanks + 1
    end
  end
  -- From the nearer end.
  local count = 2 * first < queue.length and blanks or -blanks
  return blanks == 0 or type(redis.pcall('LREM', queue.list, text(count), '')) == 'number'
end

return function(queue)
  if entries_left > 0 then
    local size = queue.length - queue.passed
    entries_left = entries_left - size
    if size <= WINDOW or not remove_some(queue, size) then
      rewrite(queue)
    end
  end
end
