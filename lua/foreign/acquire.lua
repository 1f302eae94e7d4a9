-- Takes a lock in another library's format, if it is free. Sent again, it finds its own grant.
--
-- Keys     the lock, its metadata
-- format   'simple' or 'redisson'
-- mark     the claim: '<client>-<serial> <pid> <host> <label>'
-- lease    in ms
-- value    what a simple lock stores in place of the mark, or ''
-- Replies  'granted <ms left>', 'busy <ms until the holder may expire, or -1>', 'conflict'

local call = require('call')

-- Metadata that this batch writes comes with a lock that is taken, so the answer serves all its operations.
local all_new = #KEYS > 2 and redis.pcall('EXISTS', unpack(KEYS)) == 0

-- The common case, without the cost of loading the format: a free simple lock with no metadata.
local function take_free(key, metadata, mark, lease)
  local reply = (all_new or redis.pcall('EXISTS', metadata) == 0) and redis.pcall('SET', key, mark, 'NX', 'PX', lease)
  return reply and not reply.err
end

local function acquire(key, metadata, format, mark, lease, value)
  if format == 'simple' and value == '' and take_free(key, metadata, mark, lease) then
    return 'granted ' .. lease
  end
  local lock = require(format)
  local holder = lock.read(key, metadata)
  if holder.conflict then
    return 'conflict'
  end
  if holder.mark == mark then
    local left = call.text(math.max(redis.call('PTTL', key), 1))
    -- Written though unchanged: WAIT vouches only for what its own connection wrote.
    redis.call('PEXPIRE', key, left)
    return 'granted ' .. left
  end
  if holder.mark then
    return 'busy ' .. call.text(redis.call('PTTL', key))
  end
  if require('metadata').has(metadata, 'gone', string.match(mark, '^%S+')) then
    return 'busy 0'
  end
  lock.take(key, metadata, mark, lease, value)
  return 'granted ' .. lease
end

return call.each(acquire, 2, 4, 'grants')
