-- SCAN, for a proxy that passes on only commands with a key. Writes nothing.
--
-- Keys     any key, which chooses the shard
-- cursor, pattern, count  as for SCAN
-- Reply    that of SCAN

local function page(_, cursor, pattern, count)
  return redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', count)
end

return require('call').each(page, 1, 3)
