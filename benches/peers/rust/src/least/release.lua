-- Passes each lock to its first waiter, or frees it and keeps its token. The arguments are those of take.lua.

local released = {}
for index, key in ipairs(KEYS) do
  local holder, last, contended = unpack(redis.call('HMGET', key, 'holder', 'token', 'contended'))
  released[index] = holder == ARGV[index] and 1 or 0
  local heir = holder == ARGV[index] and contended and redis.call('LPOP', key .. ':queue')
  if heir then
    local time = redis.call('TIME')
    assert(time[1] - redis.call('HGET', key, heir) < 30, 'the waiter has died')
    redis.call('HSET', key, 'holder', heir, 'token', math.max(time[1] * 1000000 + time[2], last + 1), 'since', time[1])
    redis.call('PUBLISH', heir, '')
  elseif holder == ARGV[index] then
    redis.call('HDEL', key, 'holder')
    redis.call('PEXPIRE', key, '10000')
  end
end
return released
