-- A rate limiter's token bucket, whose level is below zero while waiters have reserved permits that are yet to come.
--
-- Its state is '<time in microseconds> <level> <permits per microsecond> <burst>'.

local call = require('call')

local Bucket = {}
Bucket.__index = Bucket

-- Reads the bucket as it is now, at the rate of its last writer. A new one is full, and has no rate until `set_rate`.
-- Gives nil when the key holds something else.
function Bucket.open(key)
  local signal = require('signal').open(key, 'rate/1')
  if not signal then
    return nil
  end
  local _, now = call.now()
  local self = setmetatable({ signal = signal, level = math.huge }, Bucket)
  if signal.state then
    local time, level, rate, size = string.match(signal.state, '^(%S+) (%S+) (%S+) (%S+)$')
    self.rate, self.burst = tonumber(rate), tonumber(size)
    self.level = math.min(level + math.max(now - time, 0) * rate, self.burst)
  end
  return self
end

-- At a new rate the reservations still take the time that they were given, so nobody overtakes them.
function Bucket:set_rate(permits, period, burst)
  local rate = permits / period
  self.burst = tonumber(burst)
  self.level = self.level < 0 and self.level * rate / self.rate or math.min(self.level, self.burst)
  self.rate = rate
end

-- How many microseconds from now the level reaches `level`. The margin absorbs the rounding of floats.
function Bucket:time_until(level)
  return math.max(math.ceil((level - self.level) / self.rate - 0.001), 0)
end

function Bucket:available()
  return math.max(math.floor(self.level + self.rate * 0.001), 0)
end

-- The key stays until the bucket is full, when it says no more than a missing one.
function Bucket:save()
  local now, micros = call.now()
  self.signal:keep_until(now + 1 + math.ceil(self:time_until(self.burst) / 1000))
  self.signal:save(string.format('%.0f %.17g %.17g %.0f', micros, self.level, self.rate, self.burst))
end

return Bucket
