-- Gives one client at a time the turn to sweep a master, and keeps the SCAN cursor for whoever goes on.
--
-- Keys     the sweep's record
-- from     the cursor of the page that the caller has just swept, or '' to ask for the turn
-- to       the cursor of the next page
-- cost     how much longer that page makes the rest after this pass, in ms
-- Replies  'scan <cursor>', 'wait <ms>', 'over' (every record has its TTL), 'denied' (PERSIST is refused), 'conflict'
--
-- The record has the format 'sweep/1', and the state '<SCAN cursor> <since> <wait> <rest> <policy>'. For `wait` ms
-- after `since`, only the client that reports that cursor's page may go on.

local call = require('call')

local FORMAT = 'sweep/1'
-- In ms: how long a silent client keeps the turn. It also outlasts what any client knows of the policy.
local TURN = 2000
local LONGEST_BASE_REST = 10000

local function turn(key, from, to, cost)
  local format, state = unpack(redis.call('HMGET', key, 'format', 'state'))
  local is_volatile = call.policy == 'volatile'
  if not format and not is_volatile then
    return 'over'
  elseif format ~= FORMAT and redis.call('EXISTS', key) == 1 then
    return 'conflict'
  end
  -- A full server refuses a script only if its first write can grow memory. Any other refusal of writes shows here too.
  redis.call('HDEL', key, '')
  if is_volatile and type(redis.pcall('PERSIST', key)) ~= 'number' then
    return 'denied'
  end
  local now = call.now()
  local cursor, since, wait, rest, last_policy = string.match(state or '0 0 0 0 -', '^(%d+) (%d+) (%d+) (%d+) (%S+)$')
  -- A clock that has stepped back ends the wait.
  if from ~= cursor and now >= tonumber(since) and now < since + wait then
    return 'wait ' .. call.text(since + wait - now)
  end
  local has_ended = from == cursor and to == '0'
  -- Records stay without a TTL after the policy has changed, until a whole pass has run under the new one.
  last_policy = is_volatile and call.policy or last_policy
  if has_ended and last_policy ~= 'volatile' then
    redis.call('DEL', key)
    return 'over'
  elseif has_ended then
    cursor, wait, rest, last_policy = to, math.max(math.min(call.retention, LONGEST_BASE_REST), TURN) + rest, 0, '-'
  else
    cursor, wait, rest = from == cursor and to or cursor, TURN, rest + cost
  end
  state = string.format('%s %.0f %.0f %.0f %s', cursor, now, wait, rest, last_policy)
  redis.call('HSET', key, 'format', FORMAT, 'state', state)
  return has_ended and 'wait ' .. call.text(wait) or 'scan ' .. cursor
end

return call.each(turn, 1, 3)
