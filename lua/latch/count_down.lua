-- Takes one from a latch's count, and wakes the waiters at zero.
--
-- Keys      the record
-- id        this request
-- deadline  the server's time, in ms, from which the request is too late
-- round     the round that was running when the call began: no other is touched
-- Replies   'counted', 'over' (the round had reached zero), 'expired', 'late', 'conflict'

local call = require('call')
local Latch = require('latch')

local function count_down(key, id, deadline, round)
  round = tonumber(round)
  return Latch.once(key, id, deadline, function(latch)
    if round < latch.since or round > latch.round or (round == latch.round and not latch.count) then
      return 'expired'
    end
    if round < latch.round or latch.count == 0 then
      return 'over'
    end
    latch.count = latch.count - 1
    return 'counted'
  end)
end

return call.each(count_down, 1, 3)
