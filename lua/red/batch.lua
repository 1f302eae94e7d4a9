-- One call to one node of a quorum: operations of any kinds, run in the order in which the client made them.
--
-- KEYS     each operation's key
-- ARGV[1]  retention, in ms
-- ARGV[2]  waiter timeout: how long a waiter is told of releases after it last asked, in ms
-- ARGV[3]  from what time on its clock, in ms, the node must say who it is: '1' for always, and '0' for never
-- ARGV     then for each operation its name, the number of its arguments, and those
-- Reply    an array: '' if it need not say, else '<time in ms> <run id> <seconds up>', or only the time where INFO is
--          refused; then each operation's reply, which may also be 'conflict' or 'error <the server's text>'

local call = require('call')
local fast = require('fast')

local function server_info()
  local time, info = call.text((call.now())), redis.pcall('INFO', 'server')
  if type(info) ~= 'string' then
    return time
  end
  local function field(name)
    local _, last = string.find(info, name, 1, true)
    return last and string.match(info, '^%w+', last + 1)
  end
  local run_id, uptime = field('\nrun_id:'), field('\nuptime_in_seconds:')
  return run_id and uptime and time .. ' ' .. run_id .. ' ' .. uptime or time
end

local function run(key, name, ...)
  if name == 'roster' then
    return require(name)(key, ...)
  end
  local reply = fast[name] and fast[name](key, ...)
  if reply then
    return reply
  end
  local record = require('record').open(key)
  return record and require(name)(record, ...) or 'conflict'
end

local replies, at = { ARGV[3] ~= '0' and call.now() >= tonumber(ARGV[3]) and server_info() or '' }, 4
for index, key in ipairs(KEYS) do
  local last = at + 1 + tonumber(ARGV[at + 1])
  -- An acquire that a full server refuses must not take a release with it.
  local ok, reply = pcall(run, key, ARGV[at], unpack(ARGV, at + 2, last))
  replies[index + 1] = ok and reply or 'error ' .. tostring(type(reply) == 'table' and reply.err or reply)
  at = last + 1
end
return replies
