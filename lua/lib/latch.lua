-- The state of a latch: '<since> <round> <count> <expires>', where the count is '-' while it is not set.
--
-- Each use of the name is a round, numbered upwards from the server's time in microseconds. Every round from `since`
-- up to the present one reached zero, so a waiter that slept through the end of its own can still tell how it ended.

local call = require('call')
local Board = require('board')
local text = call.text

local Latch = {}
Latch.__index = Latch

-- Gives nil when the key holds something else. Writes nothing.
function Latch.open(key)
  local board = Board.open(key, 'latch/1')
  if not board then
    return nil
  end
  local now, micros = call.now()
  local since, round, count, expires = string.match(board.state or '', '^(%d+) (%d+) (%S+) (%d+)$')
  local self = setmetatable({
    board = board, since = tonumber(since) or micros, round = tonumber(round) or micros, count = tonumber(count or ''),
    expires = tonumber(expires) or 0,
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
  self.board:keep_until(self.expires)
  self.board:save(self:summary() .. ' ' .. text(self.expires), wake)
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
  local reply = self.board:note('done:' .. id)
  if not reply then
    local before = self.count
    reply = change(self)
    self.board:put('done:' .. id, tonumber(deadline), reply)
    self:save(self.count == 0 and before ~= 0)
  end
  return reply
end

return Latch
