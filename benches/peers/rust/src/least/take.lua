-- Takes each lock, or joins its queue. Every command here is one that a guarantee needs.
--
-- KEYS   each lock's record
-- ARGV   the id of each claim
-- Reply  each token, or 0 for a claim that waits

-- A token must rise after a failover, and a waiter must be able to die.
local time = redis.call('TIME')
local micros, tokens = time[1] * 1000000 + time[2], {}
local now = string.format('%d', micros)
for index, key in ipairs(KEYS) do
  local id = ARGV[index]
  local holder, last, gone = unpack(redis.call('HMGET', key, 'holder', 'token', 'gone:' .. id))
  tokens[index] = 0
  if holder then
    redis.call('RPUSH', key .. ':queue', id)
    redis.call('HSET', key, 'contended', '1', id, time[1])
    redis.call('PEXPIRE', key .. ':queue', '15000')
  elseif not gone then
    tokens[index] = math.max(micros, (last or 0) + 1)
    redis.call('HSET', key, 'holder', id, 'token', tokens[index] == micros and now or tokens[index], 'since', time[1])
    redis.call('PEXPIRE', key, '40000')
  end
end
return tokens
