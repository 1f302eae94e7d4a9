-- The format of Redisson's RLock: a hash that expires, whose one field names the holder and counts its holds.
--
-- After a re-entry it also has the field 'redbaton:revision'. simple.lua describes the functions.

local Redisson = {}

-- A second field, which Redisson never reads, once a holder of ours has changed its count.
local REVISION = 'redbaton:revision'

function Redisson.read(key)
  local size = redis.pcall('HLEN', key)
  if type(size) == 'table' then
    return string.find(size.err, 'WRONGTYPE', 1, true) and { conflict = true } or error(size)
  end
  if size == 0 then
    return {}
  end
  if size > 2 or redis.call('PTTL', key) < 0 then
    return { conflict = true }
  end
  local fields, holder = redis.call('HGETALL', key), { revision = 0 }
  for index = 1, #fields, 2 do
    local field, number = fields[index], string.match(fields[index + 1], '^%d+$')
    if number and field == REVISION then
      holder.revision = tonumber(number)
    elseif number and not holder.mark then
      holder.mark, holder.holds = field, number
    else
      return { conflict = true }
    end
  end
  return holder.mark and holder or { conflict = true }
end

function Redisson.take(key, _, mark, lease)
  redis.call('HSET', key, mark, '1')
  redis.call('PEXPIRE', key, lease)
end

function Redisson.update(key, _, holder, _, holds, revision)
  if tonumber(revision) > holder.revision then
    -- A full server refuses a script only if its first write can grow memory.
    redis.call('HDEL', key, REVISION)
    redis.call('HSET', key, holder.mark, holds, REVISION, revision)
  end
end

function Redisson.free(key, _, _, channel)
  redis.call('DEL', key)
  -- An ACL may deny the channel, and waiters then find out by asking.
  redis.pcall('PUBLISH', channel, '0')
  -- Redisson's waiters listen to either kind of channel, depending on their settings.
  if require('call').on_cluster then
    redis.pcall('SPUBLISH', channel, '0')
  end
end

return Redisson
