-- The permits that a rate limiter has given within its last period.
--
-- Its text is '<spent> ' and then '<time in microseconds> <permits>;' for each slice of the period, oldest first. A
-- slice has the time of its last permit, so none is forgotten early.
--
-- Redis hashes every byte of each new string, so the usual call reads only the two ends and copies the rest at the
-- save. Until then the slices are `log` from the position `first` on, and `added` permits at `added_at`.

local call = require('call')
local text = call.text

local Window = {}
Window.__index = Window

local SLICES = 200
-- A permit counts for this many periods, which covers the time from the grant to its use.
local MARGIN = 1.01
local SLICE = '(%d+) (%d+);'
local SLICE_BYTES = 32

local function slice(time, count)
  return text(time) .. ' ' .. text(count) .. ';'
end

-- Reads the window that `stored` has from the position `start` on.
function Window.parse(stored, start)
  local spent, first = string.match(stored, '^(%d+) ()', start)
  return setmetatable({ spent = spent + 0, log = stored, first = first, added = 0 }, Window)
end

-- The text of the slices, in two parts.
function Window:slices()
  if self.added == 0 then
    return string.sub(self.log, self.first), ''
  end
  local ending = ';' .. string.sub(self.log, math.max(self.first, #self.log - SLICE_BYTES))
  local last, time, count = string.match(ending, ';(' .. SLICE .. ')$')
  if last and math.floor(time * SLICES / self.length) >= math.floor(self.added_at * SLICES / self.length) then
    return string.sub(self.log, self.first, -#last - 1), slice(math.max(self.added_at, time + 0), self.added + count)
  end
  return string.sub(self.log, self.first), slice(self.added_at, self.added)
end

-- Makes `log` all the slices and nothing else, and gives it.
function Window:flush()
  self.log, self.first, self.added = table.concat({ self:slices() }), 1, 0
  return self.log
end

-- The window's text, after `head`.
function Window:format(head)
  local older, newest = self:slices()
  return head .. ' ' .. text(self.spent) .. ' ' .. older .. newest
end

-- Sets the limit, and forgets what was given before the period began.
function Window:set_limit(permits, period)
  local _, now = call.now()
  self.permits, self.length = permits, period * MARGIN
  while true do
    local time, count, rest = string.match(self.log, '^' .. SLICE .. '()', self.first)
    if not time or time + self.length > now then
      return
    end
    self.spent, self.first = self.spent - count, rest
  end
end

function Window:add(time, count)
  self.spent, self.added, self.added_at = self.spent + count, self.added + count, time
end

-- Forgets permits that were given at `given`, if they still count.
function Window:remove(given, count)
  local _, now = call.now()
  self.log = string.gsub(self:flush(), SLICE, function(time, held)
    local removed = tonumber(time) >= given and given + self.length > now and math.min(count, tonumber(held)) or 0
    self.spent, count = self.spent - removed, count - removed
    return slice(time + 0, held - removed)
  end)
end

-- Follows a clock that has stepped back, so that the step blocks nobody.
function Window:move_back(step)
  self.log = string.gsub(self:flush(), SLICE, function(time, count)
    return slice(time - step, count + 0)
  end)
end

-- How many microseconds from now `count` permits can have been given. That may take several periods.
function Window:time_until(count)
  local _, now = call.now()
  local periods = math.floor((count - 1) / self.permits)
  local missing, wait = count - periods * self.permits - (self.permits - self.spent), 0
  for time, freed in string.gmatch(self:flush(), SLICE) do
    if missing <= 0 then
      break
    end
    missing, wait = missing - freed, time + self.length - now
  end
  return wait + periods * self.length
end

return Window
