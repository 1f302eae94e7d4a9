-- Makes a latch unset, and wakes its waiters.
--
-- Keys      the record
-- id        this request
-- deadline  the server's time, in ms, from which the request is too late
-- round     the present round when the call began: no other is touched
-- Replies   'deleted', 'over' (it was not set), 'expired' (that round has gone), 'late', 'conflict'

local call = require('call')
local Latch = require('latch')
local Signal = require('signal')

-- The key need not wait for the latch's ttl, only for its entries. Many of those are not worth reading.
local function shorten_life(signal)
  local fields, more = require('scan')(signal.key, '0')
  signal.expires = more and signal.expires or 0
  for index = 1, #fields, 2 do
    signal:keep_until(string.find(fields[index], ':', 1, true) and Signal.parse(fields[index + 1]) or 0)
  end
end

local function delete(key, id, deadline, round)
  return Latch.once(key, id, deadline, function(latch)
    if tonumber(round) ~= latch.round then
      return 'expired'
    end
    local reply = latch.count and 'deleted' or 'over'
    shorten_life(latch.signal)
    if latch.count ~= 0 then
      latch.signal:put('deleted:round', call.now() + math.max(call.retention, call.waiter_timeout), round)
      latch.since = latch.round + 1
    end
    latch.round, latch.count, latch.expires, latch.is_deleted = latch.round + 1, nil, 0, true
    return reply
  end)
end

return call.each(delete, 1, 3)
