-- Says whether a master is paused. Writes nothing.
--
-- Keys     the marker
-- Replies  'paused <cause> <ms left>', 'open'

local call = require('call')

local function read(key)
  local format, paused_until, cause = unpack(redis.pcall('HMGET', key, 'format', 'paused_until', 'cause'))
  local left = format == 'master/1' and paused_until - call.now() or 0
  return left > 0 and 'paused ' .. cause .. ' ' .. call.text(left) or 'open'
end

return call.each(read, 1, 0)
