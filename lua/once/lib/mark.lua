-- The record of a job's successes, in the format 'once/1' of lib/signal.lua. Its state is the time until which the job
-- without a key is done.
--
-- run:last     '<valid from> <time> <state>': when the last success began, or without a period when it ended. It
--              counts only while the state is the same, and callers apply their own period or span to it
-- key:<text>   '<valid from> <done until>' for that key
-- keys:latest  the latest time until which a key is done, for `status`
-- calls:complete  ';<id>' for each of the latest successes, and a last ';'. It turns away their repeats
--
-- A mark is ignored if it is valid from over a minute ahead, since the clock was then wrong. Without 'run:last', that
-- time is 30 days before the state.

local call = require('call')

-- How far the clock may step back before a mark counts as one from the future, in ms.
local SLACK = 60000
-- No mark that lacks `run:last` was ever made for longer.
local THIRTY_DAYS = 30 * 24 * 3600 * 1000

-- Some fifty calls. One field holds them, so that a reset can keep them without reading a large record.
local CALL_BYTES = 2048

local mark = {}

local function is_from_future(valid_from)
  return tonumber(valid_from) > call.now() + SLACK
end

-- Gives the record, until when the job without a key is done, and the time of that run if it is known.
-- Gives nil when the key holds something else.
function mark.open(key)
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
  if is_from_future(from) then
    return signal, 0
  end
  return signal, done_until, time and tonumber(time)
end

function mark.key_done_until(signal, run)
  local from, done_until = string.match(signal:get('key:' .. run) or '0 0', '^(%d+) (%d+)$')
  return is_from_future(from) and 0 or tonumber(done_until)
end

function mark.has_completed(signal, id)
  return string.find(signal:get('calls:complete') or '', ';' .. id .. ';', 1, true) ~= nil
end

-- Remembers a success for as long as the record stays.
function mark.note_completion(signal, id)
  local calls = ';' .. id .. (signal:get('calls:complete') or ';')
  signal:put('calls:complete', signal.expires, string.sub(calls, 1, CALL_BYTES))
end

return mark
