-- Stores what a client knows of the nodes' run ids, and tells it what the others know. docs/redlock.md says why.
--
-- Key      the roster: a hash of the format 'roster/1', whose `entries` has '<entry> <deadline> seen;' for each.
--          A run id is the first 12 characters of a node's
-- entries  separated by spaces: '<run id>,<run id>,...' are different nodes; '<run id>><run id>' is a restart
-- Replies  'roster <entries>', with none if the key holds something else

local call = require('call')
local list = require('expiring_list')

local FORMAT = 'roster/1'
local ROSTER_BYTES = 8192

return function(key, entries)
  local head = require('record').read(key, FORMAT, 'entries')
  if not head then
    return 'roster '
  end
  local now, stored = call.now(), head[2]
  for entry in string.gmatch(entries, '%S+') do
    local _, deadline = list.find(stored, entry)
    -- Most calls bring nothing new, and need not write.
    if not deadline or deadline < now + call.retention * 0.9 then
      stored = list.put(stored, entry, now + call.retention, 'seen', ROSTER_BYTES)
    end
  end
  -- A server that refuses writes can still say what it has.
  if stored ~= head[2] and type(redis.pcall('HSET', key, 'format', FORMAT, 'entries', stored)) == 'number' then
    call.expire(key, now + call.retention, 0)
  end
  return 'roster ' .. table.concat(list.names(stored, ROSTER_BYTES), ' ')
end
