-- The state of a latch: '<since> <round> <count> <expires>', where the count is '-' while it is not set.
--
-- Each use of the name is a round, numbered upwards from the server's time in microseconds. Every round from `since`
-- up to the present one reached zero, so a waiter that slept through the end of its own can still tell how it ended.

local call = require('call')
local Signal = require('signal')
local text = call.text

local Latch = {}
Latch.__index = Latch

-- Gives nil when the key holds something else. Writes nothing.
function Latch.open(key)
  local signal = Signal.open(key, 'latch/1')
  if not signal then
    return nil
  end
  local now, micros = call.now()
  local since, round, count, expires = string.match(signal.state or '', '^(%d+) (%d+) (%S+) (%d+)$')
  local self = setmetatable({
    signal = signal, since = tonumber(since) or micros, round = tonumber(round) or micros,
    count = tonumber(count or ''), expires = tonumber(expires) or 0,
  }, Latch)
  if self.count and self.expires <= now then
    self:next_round()
  end
  return self
end

function Latch:next_round()
  self.round = self.round + 1
  if self.count > 0 then
    self.since = self.round
  end
  self.count = nil
end

-- '<since> <round> <count>'
function Latch:summary()
  return text(self.since) .. ' ' .. text(self.round) .. ' ' .. (self.count and text(self.count) or '-')
end

function Latch:save(wake)
  self.signal:keep_until(self.expires)
  self.signal:save(self:summary() .. ' ' .. text(self.expires), wake)
end

-- Runs `change(latch)` once for a request. Its reply is kept until the deadline, after which a copy is turned away.
function Latch.once(key, id, deadline, change)
  local self = Latch.open(key)
  if not self then
    return 'conflict'
  end
  if tonumber(deadline) <= call.now() then
    return 'late'
  end
  local reply = self.signal:get('done:' .. id)
  local before = self.count
  reply = reply or change(self)
  -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
  self.signal:put('done:' .. id, tonumber(deadline), reply)
  self:save(self.is_deleted or (self.count == 0 and before ~= 0))
  return self.signal:reply(reply)
end

return Latch
