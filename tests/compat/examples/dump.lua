-- Replies with the commands that would store every key again. It needs Redis 7.

local lines, keys = {}, redis.call('KEYS', '*')
local function add(...) lines[#lines + 1] = table.concat({ ... }, '\t') end

table.sort(keys)
for _, key in ipairs(keys) do
  local kind = redis.call('TYPE', key).ok
  if kind == 'hash' then
    for _, field in ipairs(redis.call('HKEYS', key)) do
      add('HSET', key, field, redis.call('HGET', key, field))
    end
  elseif kind == 'zset' then
    for _, member in ipairs(redis.call('ZRANGE', key, 0, -1)) do
      add('ZADD', key, redis.call('ZSCORE', key, member), member)
    end
  elseif kind == 'list' then
    add('RPUSH', key, unpack(redis.call('LRANGE', key, 0, -1)))
  else
    add('SET', key, redis.call('GET', key))
  end
  local expiry = redis.call('PEXPIRETIME', key)
  if expiry > 0 then add('PEXPIREAT', key, expiry) end
end
return table.concat(lines, '\n')
