-- Counts a semaphore's free permits from its summary. Writes nothing.
--
-- Keys     the record
-- permits  the size to assume if the server has none
-- Replies  'available <permits>', 'conflict'. It is unfinished if some of the holders counted may have expired

local call = require('call')

local function available(key, permits)
  local record = require('record').open(key, permits)
  if not record then
    return 'conflict'
  end
  local free = math.max((record.permits or tonumber(permits)) - record.used, 0)
  local is_unfinished = record.used > 0 and record:is_due(record.expiry)
  return (is_unfinished and 'unfinished available ' or 'available ') .. call.text(free)
end

return call.each(available, 1, 1)
