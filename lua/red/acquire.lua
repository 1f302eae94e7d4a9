-- This node's vote in one round. An id is granted once: a repeat may be the same server under another name.
--
-- id        the round: '<client>-<serial>'
-- proposal  the token that the client would like: its time in microseconds
-- lease     in ms
-- min_hold  how long the grant outlasts a release or a crash, in ms
-- ask       'wait' to be told of the next release, else 'try'
-- young     the run ids of the young nodes that the client had met before this round, separated by commas
-- info      '<pid> <host> <label>'
-- Replies   'granted <token>', or only 'granted' for the proposal,
--           'busy <last token> <holder's id> <ms held> <ms left> <holder's young>'

local call = require('call')
local text = call.text

return function(record, id, proposal, lease, min_hold, ask, young, info)
  local now, micros = call.now()
  local holder = record.holder
  if holder and ask == 'wait' then
    record:add_waiter(string.match(id, '^%x+'))
  end
  if holder or record:tombstone(id) then
    holder = holder or { id = id, since = now, deadline = now }
    return table.concat({
      'busy', text(record.token), holder.id, text(math.max(now - holder.since, 0)), text(holder.deadline - now),
      record:young(holder.id),
    }, ' ')
  end
  proposal, lease, min_hold = tonumber(proposal), tonumber(lease), tonumber(min_hold)
  -- Nodes that take the same proposal have stored the same token, which saves the second round.
  local wanted = math.abs(proposal - micros) <= layout.TOLERANCE and proposal or micros
  local token = text(math.max(wanted, record.token + 1))
  record:put_holder({
    id = id, deadline = now + math.max(lease, min_hold), token = token, since = now,
    kept_until = min_hold > 0 and now + min_hold or 0, revision = '0', phase = 'held', info = info,
  }, '1', young)
  record:save()
  return 'granted ' .. token
end
