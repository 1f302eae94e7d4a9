-- One call to one node of a quorum: operations of any kinds, run in the order in which the client made them.
-- It is a batch as lib/call.lua describes it, except for the operations' arguments.
--
-- KEYS     each operation's key
-- ARGV[1]  the header. Its waiter timeout is how long a waiter is told of releases after it last asked
-- ARGV[2]  from what time on its clock, in microseconds, the node must say who it is: '1' for always, '0' for never
-- ARGV     then each operation's name and arguments. One that differs from the last only in its first two arguments
--          is just those two
-- Reply    first '' if it need not say, else '<time in microseconds> <run id> <seconds up>', with what INFO does
--          not tell left empty. An operation may also answer 'conflict <format>', 'evictable' or
--          'error <the server's text>'. On a replica, a call that tries to write fails as a whole with READONLY

local call = require('call')
local fast = require('fast')
local ARGV = ARGV

local ARGUMENT_COUNTS = { acquire = 7, release = 3, renew = 9, evict = 1, status = 0, roster = 1 }

local at, demotion = 3, nil
-- Those of the last operation that was given whole.
local name, arguments, fast_path

local function run(key, first, second)
  local reply = fast_path and fast_path(key, first, second)
  if reply then
    return reply
  elseif name == 'roster' then
    return require(name)(key, first)
  elseif name == 'acquire' and call.policy == 'allkeys' then
    return 'evictable'
  end
  local record = require('record').open(key)
  return record and require(name)(record, first, second, unpack(arguments, 3)) or 'conflict ' .. require('format')(key)
end

local function run_next(key)
  local first, second = ARGV[at], ARGV[at + 1]
  local count = ARGUMENT_COUNTS[first]
  if count then
    name, arguments = first, { unpack(ARGV, at + 1, at + count) }
    fast_path = fast[name] and fast[name](unpack(arguments, 3))
    first, second = arguments[1], arguments[2]
  end
  at = at + (count and 1 + count or 2)
  -- An acquire that a full server refuses must not take a release with it.
  local ok, reply = pcall(run, key, first, second)
  if ok then
    return reply
  end
  local refusal = tostring(type(reply) == 'table' and reply.err or reply)
  demotion = demotion or string.match(refusal, "READONLY You can't write.*")
  return 'error ' .. refusal
end

local identity = ''
if ARGV[2] ~= '0' then
  local _, micros = call.now()
  if micros >= ARGV[2] + 0 then
    local process = require('process')
    identity = call.text(micros) .. ' ' .. process.run_id .. ' ' .. process.uptime
  end
end
local replies = call.each(run_next, 1, 0)
table.insert(replies, 1, identity)
-- After a demotion nothing has been written, and the client must look for the new master.
return demotion and { err = demotion } or replies
