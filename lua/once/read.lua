-- Reads until when a job counts as done. It changes nothing but a TTL.
--
-- Keys     the job's mark
-- run      the run's key, or ''
-- period, span  the caller's terms in ms, of which one is '0'. With both '0' it reads the latest of all the marks
-- Replies  'once <done until> <server time>', both in ms; 'conflict'

local call = require('call')
local mark = require('mark')

local function read(key, run, period, span)
  local signal, done_until, time = mark.open(key)
  if not signal then
    return 'conflict'
  end
  -- A mark from before the policy changed may be used only by processes that end too soon to sweep.
  if call.policy == 'volatile' and signal.expires > call.now() then
    redis.pcall('PERSIST', key)
  end
  if run ~= '' then
    done_until = mark.key_done_until(signal, run)
  elseif period == '0' and span == '0' then
    done_until = math.max(done_until, tonumber(signal:get('keys:latest') or 0))
  elseif time then
    done_until = period == '0' and time + span or (math.floor(time / period) + 1) * period
  end
  return 'once ' .. call.text(done_until) .. ' ' .. call.text((call.now()))
end

return call.each(read, 1, 3)
