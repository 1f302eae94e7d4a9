-- One call to one node of a quorum: operations of any kinds, run in the order in which the client made them.
--
-- KEYS     each operation's key
-- ARGV[1]  retention, in ms
-- ARGV[2]  waiter timeout: how long a waiter is told of releases after it last asked, in ms
-- ARGV[3]  from what time on its clock, in microseconds, the node must say who it is: '1' for always, '0' for never
-- ARGV     then for each operation its name, the number of its arguments, and those. One that differs from the last
--          only in its first two arguments is 'same' and those two
-- ARGV     last, the eviction policy, as in lib/call.lua
-- Reply    an array: '' if it need not say, else '<time in microseconds> <run id> <seconds up>', with what INFO does
--          not tell left empty; then each operation's reply, or 'conflict <format>', 'evictable' or
--          'error <the server's text>'; then the policy, if the call read it.
--          On a replica, a call that tries to write fails as a whole with READONLY

local call = require('call')
local fast = require('fast')

local function run(key, name, ...)
  if name == 'roster' then
    return require(name)(key, ...)
  elseif name == 'acquire' and call.policy == 'allkeys' then
    return 'evictable'
  end
  local reply = fast[name] and fast[name](key, ...)
  if reply then
    return reply
  end
  local record = require('record').open(key)
  return record and require(name)(record, ...) or 'conflict ' .. require('format')(key)
end

local replies, at = { '' }, 4
if ARGV[3] ~= '0' then
  local _, micros = call.now()
  if micros >= ARGV[3] + 0 then
    local process = require('process')
    replies[1] = call.text(micros) .. ' ' .. process.run_id .. ' ' .. process.uptime
  end
end
local name, arguments
for index, key in ipairs(KEYS) do
  if ARGV[at] == 'same' then
    arguments[1], arguments[2] = ARGV[at + 1], ARGV[at + 2]
    at = at + 3
  else
    name, arguments = ARGV[at], { unpack(ARGV, at + 2, at + 1 + ARGV[at + 1]) }
    at = at + 2 + #arguments
  end
  -- An acquire that a full server refuses must not take a release with it.
  local ok, reply = pcall(run, key, name, unpack(arguments))
  if not ok then
    local refusal = tostring(type(reply) == 'table' and reply.err or reply)
    -- Nothing has been written, and the client must look for the new master.
    local demotion = string.match(refusal, "READONLY You can't write.*")
    if demotion then
      return { err = demotion }
    end
    reply = 'error ' .. refusal
  end
  replies[index + 1] = reply
end
replies[#replies + 1] = call.policy ~= ARGV[#ARGV] and call.policy or nil
return replies
