-- Goes on telling the watchers of a latch, a condition or an election about a change, after an unfinished reply.
--
-- Keys     the record
-- Replies  'done'

local call = require('call')

local WATCHED = { ['latch/1'] = true, ['condition/1'] = true, ['election/1'] = true }

local function wake(key)
  local format = redis.pcall('HGET', key, 'format')
  local signal = WATCHED[format] and require('signal').open(key, format)
  if not signal or signal.wakes == 0 then
    return 'done'
  end
  signal:save(signal.state)
  return signal:reply('done')
end

return call.each(wake, 1, 0)
