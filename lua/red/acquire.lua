-- This node's vote in one round. An id is granted once: a repeat may be the same server under another name.
--
-- id        the round: '<client>-<serial>'
-- proposal  the token that the client would like: its time in microseconds
-- lease     in ms
-- min_hold  how long the grant outlasts a release or a crash, in ms
-- manner    'wait' to be told of the next release, else 'try'
-- info      '<pid> <host> <label>'
-- Replies   'granted <token>', 'busy <holder's id> <ms held> <ms left>'

local call = require('call')
local TOLERANCE = require('record').TOLERANCE
local text = call.text

return function(record, id, proposal, lease, min_hold, manner, info)
  local now, micros = call.now()
  local holder = record.holder
  if holder then
    if manner == 'wait' then
      record:add_waiter(string.match(id, '^%x+'))
    end
    return 'busy ' .. holder.id .. ' ' .. text(math.max(now - holder.since, 0)) .. ' ' .. text(holder.deadline - now)
  end
  if record:tombstone(id) then
    return 'busy ' .. id .. ' 0 0'
  end
  -- Nodes that take the same proposal have stored the same token, which saves the second round.
  local wanted = math.abs(proposal - micros) <= TOLERANCE and tonumber(proposal) or micros
  local token = text(math.max(wanted, record.token + 1))
  record:put_holder({
    id = id, deadline = now + math.max(lease, min_hold), token = token, since = now,
    kept_until = min_hold == '0' and 0 or now + min_hold, revision = '0', phase = 'held', info = info,
  }, '1')
  record:save()
  return 'granted ' .. token
end
