-- Tries each command that the other scripts use, and leaves nothing behind.
--
-- Keys     one under the client's prefix that does not exist
-- channel  a channel under that prefix that nobody listens to
-- evicts   '1' if the server may evict keys, else '0'
-- Replies  an array of '<command> <error>', for each command that failed for any reason

local key, channel, evicts = KEYS[1], ARGV[1], ARGV[2]
local failures = {}

local function try(command, ...)
  local reply = redis.pcall(command, ...)
  local failure = type(reply) == 'table' and reply.err
  if failure then
    table.insert(failures, command .. ' ' .. failure)
  end
  return failure
end

try('TIME')
try('EXISTS', key)
try('HEXISTS', key, 'field')
try('HGET', key, 'field')
try('HMGET', key, 'field')
try('HGETALL', key)
try('HSCAN', key, 0)
try('HDEL', key, 'field')
try('LINDEX', key, 0)
try('LLEN', key)
try('LRANGE', key, 0, 0)
try('LREM', key, 0, '')
try('LSET', key, 0, '')
try('LTRIM', key, 0, 0)
try('PEXPIRE', key, 1)
try('PEXPIREAT', key, 1)
try('PUBLISH', channel, '')
if evicts == '1' then
  try('PERSIST', key)
  try('PTTL', key)
end

-- These write, so they are tried only if that can be undone.
if not try('DEL', key) then
  try('HSET', key, 'field', '')
  try('HSETNX', key, 'field', '')
  redis.pcall('DEL', key)
  try('RPUSH', key, '')
  try('LPUSH', key, '')
  redis.pcall('DEL', key)
end

return failures
