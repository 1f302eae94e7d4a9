-- The plain format: a string that is set if absent. Its value is the holder's mark, or the caller's own.
--
-- This and redisson.lua give the operations the same four functions.

local Notes = require('notes')

local Simple = {}

-- The holder's mark and hold count, or nothing if the lock is free. `conflict` if the key is no such lock.
function Simple.read(key, notes)
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then
    return string.find(value.err, 'WRONGTYPE', 1, true) and { conflict = true } or error(value)
  end
  local author = value and notes ~= key and Notes.author(notes, value)
  return { mark = author or value, holds = '1', is_noted = author }
end

function Simple.take(key, notes, mark, lease, value)
  redis.call('SET', key, value == '' and mark or value, 'NX', 'PX', lease)
  if value ~= '' then
    Notes.set_author(notes, value, mark, tonumber(lease))
  end
end

-- Follows a renewal of the key.
function Simple.update(_, notes, holder, lease)
  if holder.is_noted then
    Notes.keep(notes, lease)
  end
end

function Simple.free(key, notes, holder)
  if holder.is_noted then
    Notes.forget_author(notes)
  end
  redis.call('DEL', key)
end

return Simple
