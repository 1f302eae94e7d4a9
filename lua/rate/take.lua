-- Takes a rate limiter's permits that are there now, and keeps a waiting client's place for the rest.
--
-- A client has one request at a time in each of its slots, so one entry for each slot turns away every repeat.
--
-- Keys      the record
-- slot      '<client>-<number>'
-- serial    this attempt; it rises with each use of the slot
-- answered  the caller's last attempt that was answered. What a later one took is given back, since nobody got it
-- unused    how many permits of the answered attempt to give back
-- least, most  take between these many permits, or none
-- batch, claim  which waiters the place is for, and how many permits they still want. A claim of 0 keeps no place
-- limit     '<permits> <period in microseconds> <burst, or 0 for a window>'
-- memory    how long to remember this attempt, in ms
-- Replies   'permits <taken> <remaining> <free in> <due in> <ask in>', 'conflict'. The times are microseconds, and 0
--           unless refused: until `least` are there, until they are there after earlier claims, and until the next call

local call = require('call')
local Places = require('places')
local text = call.text

-- In microseconds. A waiter's timer is a little late, and this much of that does not cost a small bucket its rate.
local LATENESS = 10000
-- In microseconds for each place: how often to ask while the permits are there but claimed.
local POLL = 25000

-- By key, so that a batch reads and writes each limiter once.
local buckets = {}

local function take(key, slot, serial, answered, unused, least, most, batch, claim, limit, memory)
  local bucket = buckets[key] or require('bucket').open(key)
  if not bucket then
    return 'conflict'
  end
  buckets[key] = bucket
  bucket:set_rate(limit)
  serial, answered, least, claim = serial + 0, answered + 0, least + 0, claim + 0
  local now, micros = call.now()
  local last, taken, given = string.match(bucket.signal:get('taken:' .. slot) or '0 0 0', '^(%d+) (%d+) (%d+)$')
  last, taken = last + 0, taken + 0
  local places, claimed, own = Places.read(bucket.signal, slot)
  local was_waiting = own and own.batch == batch
  local position, ahead = was_waiting and own.position or #places + 1, was_waiting and own.ahead or claimed

  if serial > last then
    local returned = last > answered and taken or last == answered and unused + 0 or 0
    if returned > 0 then
      bucket:give_back(tonumber(given), returned)
    end
    local spilled = was_waiting and position == 1 and math.min(bucket.spilled, LATENESS * bucket.rate) or 0
    taken = math.max(math.min(bucket:available(spilled) - ahead, claim), bucket:available() - claimed)
    taken = taken >= least and math.min(taken, most + 0) or 0
    if taken > 0 then
      bucket:take(taken)
      bucket.level, bucket.spilled = math.min(bucket.level + spilled, bucket.burst), 0
    end
    bucket.signal:put('taken:' .. slot, now + memory, text(serial) .. ' ' .. text(taken) .. ' ' .. text(micros))
  end

  local free_in, due_in, ask_in = 0, 0, 0
  if taken == 0 and least > 0 then
    free_in, due_in = bucket:time_until(least), bucket:time_until(ahead + least)
    ask_in = math.min(due_in, math.max(free_in, position * POLL), Places.LONGEST_PAUSE * 1000)
  end
  if claim > taken and #places < Places.MOST then
    local deadline = now + math.ceil(ask_in / 1000) + Places.GRACE
    table.insert(places, position, { slot = slot, batch = batch, claim = claim - taken, deadline = deadline })
  end
  if serial > last and (own or #places > 0) then
    Places.write(bucket.signal, places)
  end
  local remaining = math.max(bucket:available() - claimed, 0)
  return table.concat({ 'permits', text(taken), text(remaining), text(free_in), text(due_in), text(ask_in) }, ' ')
end

local replies = call.each(take, 1, 10, 'grants')
for _, bucket in pairs(buckets) do
  -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
  bucket:save()
end
return replies
