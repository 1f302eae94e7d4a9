-- Reads a latch, and unless it is at zero asks for a hint to a waiter when it gets there.
--
-- Keys     the record
-- client   the waiter's client, or '' to write nothing
-- info     '<pid> <host> <label>'
-- Replies  'latch <since> <round> <count or -> <server time in ms> <the last round that was deleted, or 0>',
--          'conflict'

local call = require('call')
local Latch = require('latch')

local function read(key, client, info)
  local latch = Latch.open(key)
  if not latch then
    return 'conflict'
  end
  if client ~= '' and latch.count ~= 0 then
    latch.signal:watch(client, info)
    latch:save()
  end
  local deleted = latch.signal:get('deleted:round') or '0'
  return 'latch ' .. latch:summary() .. ' ' .. call.text((call.now())) .. ' ' .. deleted
end

return call.each(read, 1, 2)
