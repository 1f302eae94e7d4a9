-- Takes a rate limiter's permits, now or at the first time that they will be there.
--
-- A client has one request at a time in each of its slots, so one entry for each slot turns away every repeat.
--
-- Keys     the record
-- slot     '<client>-<number>'
-- serial   this request; it rises with each use of the slot
-- count    how many permits to take
-- longest  the longest wait to accept, in microseconds
-- permits, period, burst  the rate: the period is in microseconds
-- memory   how long to turn away a repeat, in ms
-- Replies  'reserved <microseconds to wait>', 'refused <microseconds that it would have waited>', 'conflict'

local call = require('call')

-- By key, so that a batch reads and writes each limiter once.
local buckets = {}

local function reserve(key, slot, serial, count, longest, permits, period, burst, memory)
  local bucket = buckets[key] or require('bucket').open(key)
  if not bucket then
    return 'conflict'
  end
  buckets[key] = bucket
  bucket:set_rate(permits, period, burst)
  local now, micros = call.now()
  local last, verdict, ready = string.match(bucket.signal:get('done:' .. slot) or '0 - 0', '^(%d+) (%S+) (%d+)$')
  if tonumber(serial) > tonumber(last) then
    local wait = bucket:time_until(tonumber(count))
    verdict, ready = wait <= tonumber(longest) and 'reserved' or 'refused', micros + wait
    if verdict == 'reserved' then
      bucket.level = bucket.level - count
    end
    bucket.signal:put('done:' .. slot, now + memory, serial .. ' ' .. verdict .. ' ' .. call.text(ready))
  end
  return verdict .. ' ' .. call.text(math.max(ready - micros, 0))
end

local replies = call.each(reserve, 1, 8)
for _, bucket in pairs(buckets) do
  -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
  bucket:save()
end
return replies
