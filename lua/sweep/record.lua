-- Gives a TTL to a record that is no longer needed. Under a volatile policy, takes it from one that is.
--
-- Keys     any key under the prefix, and the list that it would have as a lock
-- Replies  'done'

local call = require('call')

-- In ms, as in red/layout.lua.
local RED_TOLERANCE = 1000

local function sweep_key(key, needed_until)
  local now = call.now()
  if (call.policy == 'volatile' and needed_until > now) or redis.call('PTTL', key) == -1 then
    call.expire(key, math.max(needed_until, now), call.retention)
  end
end

local function sweep(key, list)
  local queue = require('queue').open(key, list)
  if queue then
    sweep_key(key, queue.record:needed_until())
    if queue:claim_list() then
      sweep_key(list, queue.record.last_deadline)
    end
    return 'done'
  end
  local format, horizon, token, holder = unpack(redis.pcall('HMGET', key, 'format', 'horizon', 'token', 'holder'))
  if format == 'red/1' then
    local deadline = tonumber(string.match(holder or ' 0', ' (%d+)'))
    sweep_key(key, math.max(deadline, math.ceil((token or 0) / 1000) + RED_TOLERANCE))
  elseif format and tonumber(horizon or '') then
    sweep_key(key, tonumber(horizon))
  end
  return 'done'
end

return call.each(sweep, 2, 0)
