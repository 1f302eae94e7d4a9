-- Frees a lock in another library's format, if this claim holds it.
--
-- Keys          the lock, its metadata
-- format, mark  as given to acquire
-- doubt         '1' when an acquire with this mark went unanswered and may yet arrive, else '0'
-- channel       where the format announces a release, or ''
-- Replies       'released', 'absent', 'forced' (evicted earlier)

local function release(key, metadata, format, mark, doubt, channel)
  -- The common case, without the cost of loading the format.
  if format == 'simple' and doubt == '0' and redis.pcall('GET', key) == mark then
    redis.call('DEL', key)
    return 'released'
  end
  local Metadata, lock, id = require('metadata'), require(format), string.match(mark, '^%S+')
  local holder = lock.read(key, metadata)
  if doubt == '1' then
    Metadata.add(metadata, 'gone', id)
  end
  if holder.mark ~= mark then
    return Metadata.has(metadata, 'forced', id) and 'forced' or 'absent'
  end
  lock.free(key, metadata, holder, channel)
  return 'released'
end

-- Loading lib/call.lua would cost a lone release as much as its commands do, and the common case needs none of it.
if #KEYS == 2 and not string.find(ARGV[1], ' ask', 1, true) then
  return release(KEYS[1], KEYS[2], unpack(ARGV, 2))
end
return require('call').each(release, 2, 4)
