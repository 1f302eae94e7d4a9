-- Tells apart the shards behind a proxy. Writes nothing.
--
-- Keys     any key, which chooses the shard
-- Replies  'shard <its run id, which is empty without INFO>'

local function identify()
  return 'shard ' .. require('process').run_id
end

return require('call').each(identify, 1, 0)
