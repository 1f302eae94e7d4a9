-- The record of a job's successes, in the format 'once/1' of lib/signal.lua. Its state is the time until which the job
-- without a key is done.
--
-- run:last     '<valid from> <time> <state>': when the last success began, or without a period when it ended. It
--              counts only while the state is the same, and callers apply their own period or span to it
-- key:<text>   the time until which that key is done
-- keys:latest  the latest of those times, for `status`
-- marked:by    the claim that last completed, which turns away its repeat
-- reset:<id>   the reply to that reset
--
-- A mark is ignored if it is valid from over a minute ahead, since the clock was then wrong. Without 'run:last', that
-- time is 30 days before the state.

local call = require('call')

-- How far the clock may step back before a mark counts as one from the future, in ms.
local SLACK = 60000
-- No mark that lacks `run:last` was ever made for longer.
local THIRTY_DAYS = 30 * 24 * 3600 * 1000

-- Gives the record, until when the job without a key is done, and the time of that run if it is known.
-- Gives nil when the key holds something else.
return function(key)
  local signal = require('signal').open(key, 'once/1')
  if not signal then
    return nil
  end
  local done_until = tonumber(signal.state or 0)
  local from, time, described = string.match(signal:get('run:last') or '0 0 -', '^(%d+) (%d+) (%S+)$')
  -- A client that knows only the deadline has marked it since.
  if described ~= signal.state then
    from, time = done_until - THIRTY_DAYS, nil
  end
  if tonumber(from) > call.now() + SLACK then
    return signal, 0
  end
  return signal, done_until, time and tonumber(time)
end
