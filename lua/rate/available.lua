-- Says how many permits a rate limiter would give at once. Writes nothing.
--
-- Keys     the record
-- permits, period, burst  as for reserve
-- Replies  'available <permits>', 'conflict'

local call = require('call')

local function available(key, permits, period, burst)
  local bucket = require('bucket').open(key)
  if not bucket then
    return 'conflict'
  end
  bucket:set_rate(permits, period, burst)
  return 'available ' .. call.text(bucket:available())
end

return call.each(available, 1, 3)
