-- Starts a round of a latch, unless one is running.
--
-- Keys      the record
-- id        this request
-- deadline  the server's time, in ms, from which the request is too late
-- count     how many count-downs end the round
-- ttl       how long the round lasts, ended or not, in ms
-- Replies   'set', 'running', 'late', 'conflict'

local call = require('call')
local Latch = require('latch')

local function set(key, id, deadline, count, ttl)
  return Latch.once(key, id, deadline, function(latch)
    if latch.count == 0 then
      latch:next_round()
    elseif latch.count then
      return 'running'
    end
    latch.count, latch.expires = tonumber(count), call.now() + ttl
    return 'set'
  end)
end

return call.each(set, 1, 4, 'grants')
