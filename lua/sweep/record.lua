-- Gives a record that is no longer needed the TTL that it would have had, which may end it at once. Under a volatile
-- policy, takes the TTL from one that is needed.
--
-- Keys     any key under the prefix, and the list that it would have as a lock
-- Replies  'done'

local call = require('call')

-- In ms, as in red/layout.lua.
local RED_TOLERANCE = 1000

local function sweep_key(key, needed_until)
  if (call.policy == 'volatile' and needed_until > call.now()) or redis.call('PTTL', key) == -1 then
    call.expire(key, needed_until, call.retention)
  end
end

local function sweep(key, list)
  local queue = require('queue').open(key, list)
  if queue then
    local record = queue.record
    if queue:claim_list() then
      sweep_key(list, record.last_deadline)
    end
    sweep_key(key, record:needed_until())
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
