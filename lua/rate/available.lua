-- Says how many permits a rate limiter would give at once. Writes nothing.
--
-- Keys     the record
-- limit    as for take
-- Replies  'available <permits>', 'conflict'

local call = require('call')

local function available(key, limit)
  local bucket = require('bucket').open(key)
  if not bucket then
    return 'conflict'
  end
  bucket:set_rate(limit)
  local _, claimed = require('places').read(bucket.signal)
  return 'available ' .. call.text(math.max(bucket:available() - claimed, 0))
end

return call.each(available, 1, 1)
