-- The permits that a rate limiter has given within its last period.
--
-- Its text is '<spent> ' and then '<time in microseconds> <permits>;' for each slice of the period, oldest first. A
-- slice has the time of its last permit, so none is forgotten early. The usual call reads only the two ends.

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

function Window.parse(stored)
  local spent, log = string.match(stored or '0 ', '^(%d+) (.*)$')
  return setmetatable({ spent = tonumber(spent), log = log }, Window)
end

function Window:format()
  return text(self.spent) .. ' ' .. self.log
end

-- Sets the limit, and forgets what was given before the period began.
function Window:set_limit(permits, period)
  local _, now = call.now()
  self.permits, self.length = permits, period * MARGIN
  local start = 1
  for time, count, rest in string.gmatch(self.log, SLICE .. '()') do
    if time + self.length > now then
      break
    end
    self.spent, start = self.spent - count, rest
  end
  self.log = string.sub(self.log, start)
end

function Window:add(time, count)
  self.spent = self.spent + count
  local last, last_time, last_count = string.match(string.sub(self.log, -SLICE_BYTES), '(' .. SLICE .. ')$')
  if last and math.floor(last_time * SLICES / self.length) >= math.floor(time * SLICES / self.length) then
    self.log = string.sub(self.log, 1, -#last - 1)
    time, count = math.max(time, tonumber(last_time)), count + last_count
  end
  self.log = self.log .. slice(time, count)
end

-- Forgets permits that were given at `given`, if they still count.
function Window:remove(given, count)
  local _, now = call.now()
  self.log = string.gsub(self.log, SLICE, function(time, held)
    local removed = tonumber(time) >= given and given + self.length > now and math.min(count, tonumber(held)) or 0
    self.spent, count = self.spent - removed, count - removed
    return slice(time + 0, held - removed)
  end)
end

-- Follows a clock that has stepped back, so that the step blocks nobody.
function Window:move_back(step)
  self.log = string.gsub(self.log, SLICE, function(time, count)
    return slice(time - step, count + 0)
  end)
end

-- How many microseconds from now `count` permits can have been given. That may take several periods.
function Window:time_until(count)
  local _, now = call.now()
  local periods = math.floor((count - 1) / self.permits)
  local missing, wait = count - periods * self.permits - (self.permits - self.spent), 0
  for time, freed in string.gmatch(self.log, SLICE) do
    if missing <= 0 then
      break
    end
    missing, wait = missing - freed, time + self.length - now
  end
  return wait + periods * self.length
end

return Window
