-- Reads until when a job counts as done. Writes nothing.
--
-- Keys     the record
-- Replies  'once <done until> <server time>', both in ms; 'conflict'

local call = require('call')

local function read(key)
  local signal = require('signal').open(key, 'once/1')
  if not signal then
    return 'conflict'
  end
  return 'once ' .. (signal.state or '0') .. ' ' .. call.text((call.now()))
end

return call.each(read, 1, 0)
