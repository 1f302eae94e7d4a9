-- The clients that wait for a rate limiter, in order. Each claims the permits of one batch of its waiters.
--
-- A claim charges nothing: it only keeps later callers from permits, for as long as its client goes on asking.

local call = require('call')

local Places = {}

-- In ms. A waiting client asks at least this often, and keeps its place for the grace beyond when it was to ask.
Places.LONGEST_PAUSE = 1000
Places.GRACE = 250
-- Further clients ask without a place until there is one.
Places.MOST = 100

-- Gives the live places, and the permits that they claim.
function Places.read(signal)
  local now, places, claimed = call.now(), {}, 0
  for slot, batch, claim, deadline in string.gmatch(signal:get('places:') or '', '(%S+) (%d+) (%d+) (%d+);') do
    local left = deadline - now
    -- Any more is left only if the clock has stepped back.
    if left > 0 and left <= Places.LONGEST_PAUSE + Places.GRACE then
      table.insert(places, { slot = slot, batch = batch, claim = tonumber(claim), deadline = tonumber(deadline) })
      claimed = claimed + claim
    end
  end
  return places, claimed
end

function Places.write(signal, places)
  local entries = {}
  for index, place in ipairs(places) do
    entries[index] = string.format('%s %s %.0f %.0f;', place.slot, place.batch, place.claim, place.deadline)
  end
  signal:put('places:', call.now() + Places.LONGEST_PAUSE + Places.GRACE, table.concat(entries))
end

return Places
