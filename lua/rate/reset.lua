-- Makes a rate limiter full, for a handle of any size. Its waiters keep their places.
--
-- Keys     the record
-- id       this request, so that a repeat does not forget what was taken since
-- limit    as for take. It applies only to a limiter that has no record
-- memory   how long to turn away a repeat, in ms
-- Replies  'done', 'conflict'

local call = require('call')

local MOST_PERMITS = 1e9

local function reset(key, id, limit, memory)
  local bucket = require('bucket').open(key)
  if not bucket then
    return 'conflict'
  end
  if not bucket.rate then
    bucket:set_rate(limit)
  end
  if not bucket.signal:get('reset:' .. id) then
    bucket.level, bucket.window.spent, bucket.window.log = MOST_PERMITS, 0, ''
    bucket.signal:put('reset:' .. id, call.now() + memory, '')
  end
  bucket:save()
  return 'done'
end

return call.each(reset, 1, 3)
