-- A rate limiter's record: a token bucket, and unless the burst was set, a window that limits it further.
--
-- Its state is '<time in microseconds> <level> <permits per microsecond> <burst>', and in 'rate/2' then the window.
-- Both kinds of handle charge the bucket, so a name can change between them.
--
-- Each write stores the format of its handle: 'rate/1' for a bucket alone. The entries, as in lib/signal.lua, are:
--
-- taken:<client>-<slot>  '<serial> <permits> <time in microseconds>': the last attempt in that slot
-- places:                '<client>-<slot> <batch> <claim> <deadline>;' for each client that waits, in order
-- reset:<id>             empty. It turns away a repeat

local call = require('call')
local Window = require('window')

local Bucket = {}
Bucket.__index = Bucket

-- A double counts exactly up to here, which is over a century of microseconds.
local LONGEST = 2 ^ 52

-- Reads the limiter as it is now, at the rate of its last writer. A new one is full, and has no rate until `set_rate`.
-- Gives nil when the key holds something else.
function Bucket.open(key)
  local signal = require('signal').open(key, 'rate/2') or require('signal').open(key, 'rate/1')
  if not signal then
    return nil
  end
  local _, now = call.now()
  local self = setmetatable({ signal = signal, level = math.huge, spilled = 0, window = Window.parse('0 ') }, Bucket)
  if not signal.state then
    return self
  end
  local time, level, rate, burst, window_start = string.match(signal.state, '^(%S+) (%S+) (%S+) (%S+) ?()')
  time, level, self.rate, self.burst = time + 0, level + 0, rate + 0, burst + 0
  local filled = level + math.max(now - time, 0) * self.rate
  -- A reset stores more than any burst.
  self.level = math.min(filled, math.max(self.burst, level))
  self.spilled = filled - self.level
  self.has_window = window_start <= #signal.state
  if self.has_window then
    self.window = Window.parse(signal.state, window_start)
    if time > now then
      self.window:move_back(time - now)
    end
    self.window:set_limit(self.burst, self.burst / self.rate)
  elseif level < self.burst then
    -- What a plain bucket lacked counts as given at its last write, or when its reservations end.
    local given = math.min(time, now) + math.max(-level, 0) / self.rate
    self.window:add(given, math.ceil(self.burst - math.max(level, 0)))
    self.window:flush()
  end
  return self
end

-- `limit` is '<permits> <period in microseconds> <burst>', with a burst of 0 for a window.
-- A level below zero is permits that were reserved ahead. At a new rate they still take the time that they were given.
function Bucket:set_rate(limit)
  local permits, period, burst = string.match(limit, '^(%d+) (%d+) (%d+)$')
  permits, period = permits + 0, period + 0
  local rate = permits / period
  self.has_window = burst == '0'
  self.burst = self.has_window and permits or burst + 0
  self.level = self.level < 0 and self.level * rate / self.rate or math.min(self.level, self.burst)
  self.rate = rate
  if self.has_window then
    self.window:set_limit(self.burst, period)
  end
end

-- How many microseconds from now the level reaches `level`. The margin absorbs the rounding of floats.
function Bucket:time_to_fill(level)
  return math.ceil(math.max((level - self.level) / self.rate - 0.001, 0))
end

-- How many microseconds from now `count` permits can have been given.
function Bucket:time_until(count)
  local wait = math.max(self:time_to_fill(count), self.has_window and self.window:time_until(count) or 0)
  return math.min(math.ceil(wait), LONGEST)
end

-- How many permits there are, with `extra` more in the bucket.
function Bucket:available(extra)
  local level = math.min(self.level + self.rate * 0.001, self.burst) + (extra or 0)
  return math.max(math.min(math.floor(level), self.has_window and self.burst - self.window.spent or math.huge), 0)
end

function Bucket:take(count)
  self.level = self.level - count
  if self.has_window then
    self.window:add(select(2, call.now()), count)
  end
end

-- The bucket may have been full since, so it gets back only what cannot have been refilled.
function Bucket:give_back(given, count)
  local refilled = math.max(select(2, call.now()) - given, 0) * self.rate
  self.level = math.min(self.level + math.max(count - refilled, 0), self.burst)
  if self.has_window then
    self.window:remove(given, count)
  end
end

-- The key stays until the limiter is full, when it says no more than a missing one.
function Bucket:save()
  local now, micros = call.now()
  local state = call.text(micros) .. string.format(' %.17g %.17g ', self.level, self.rate) .. call.text(self.burst)
  local full_in = math.max(self:time_to_fill(self.burst), self.has_window and self.window.length or 0)
  self.signal.format = self.has_window and 'rate/2' or 'rate/1'
  self.signal:keep_until(now + 1 + math.ceil(full_in / 1000))
  self.signal:save(self.has_window and self.window:format(state) or state)
end

return Bucket
