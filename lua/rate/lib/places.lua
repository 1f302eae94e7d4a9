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

-- Gives the live places of all slots but `own_slot`, the permits that they claim, and the place of that slot.
function Places.read(signal, own_slot)
  local now, places, claimed, own = call.now(), {}, 0, nil
  for slot, batch, claim, deadline in string.gmatch(signal:get('places:') or '', '(%S+) (%d+) (%d+) (%d+);') do
    -- A deadline is further off only if the clock has stepped back.
    local is_live = deadline - now > 0 and deadline - now <= Places.LONGEST_PAUSE + Places.GRACE
    if is_live and slot == own_slot then
      own = { batch = batch, position = #places + 1, ahead = claimed }
    elseif is_live then
      table.insert(places, { slot = slot, batch = batch, claim = tonumber(claim), deadline = tonumber(deadline) })
      claimed = claimed + claim
    end
  end
  return places, claimed, own
end

function Places.write(signal, places)
  local entries = {}
  for index, place in ipairs(places) do
    entries[index] = string.format('%s %s %.0f %.0f;', place.slot, place.batch, place.claim, place.deadline)
  end
  signal:put('places:', call.now() + Places.LONGEST_PAUSE + Places.GRACE, table.concat(entries))
end

return Places
