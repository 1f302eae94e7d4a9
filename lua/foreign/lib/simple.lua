-- The plain format: a string that is set if absent. Its value is the holder's mark, '<id> <info>', or the caller's own.
--
-- This and redisson.lua give the operations the same four functions.

local Metadata = require('metadata')

local Simple = {}

-- The holder's mark and hold count, or nothing if the lock is free. `conflict` if the key is no such lock.
function Simple.read(key, metadata)
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then
    return string.find(value.err, 'WRONGTYPE', 1, true) and { conflict = true } or error(value)
  end
  local author = value and metadata ~= key and Metadata.author(metadata, value)
  return { mark = author or value, holds = '1', has_author = author }
end

function Simple.take(key, metadata, mark, lease, value)
  redis.call('SET', key, value == '' and mark or value, 'NX', 'PX', lease)
  if value ~= '' then
    Metadata.set_author(metadata, value, mark, tonumber(lease))
  end
end

-- Follows a renewal of the key.
function Simple.update(_, metadata, holder, lease)
  if holder.has_author then
    Metadata.keep(metadata, lease)
  end
end

function Simple.free(key, metadata, holder)
  if holder.has_author then
    Metadata.forget_author(metadata)
  end
  redis.call('DEL', key)
end

return Simple
