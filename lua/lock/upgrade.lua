-- Grants a write hold beside an upgradable read once that is the only hold, and until then waits at the head of the
-- queue. Sent again, it reports where the claim stands.
--
-- Keys        the record, the queue's list
-- from        the id of the upgradable hold, and its...
-- token       ...token
-- id, lease, min_hold, stamp, info, seen  as for acquire
-- Replies     as for acquire, or 'lost' if the upgradable hold has ended

local call = require('call')
local text = call.text

-- The place is just before `first`, which marks it as an upgrade. No heartbeat reports it, so its client asks again
-- after each one.
local function push_front(queue, id, mode, info)
  local record = queue.record
  if record.waiting == 0 then
    record.first = queue:push(id, mode, info) + 1
  else
    if queue.passed > 0 then
      redis.call('LTRIM', queue.list, text(queue.passed), '-1')
    end
    queue.length, queue.passed, queue.head = redis.call('LPUSH', queue.list, layout.WAITER .. id), 0, nil
    record:put_waiter(id, record.first - 1, mode, info)
  end
  return record.first - 1
end

local function decide(queue, from, token, claim, stamp)
  local record, now = queue.record, call.now()
  if not record:live_holder(from, token) then
    return 'lost'
  end
  local holder = record:holder(claim.id)
  if holder and holder.phase == 'held' and holder.deadline > now then
    -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
    record:put_holder(holder)
    return 'granted ' .. holder.token .. ' ' .. text(holder.deadline - now)
  end
  if holder or record:tombstone(claim.id) then
    return 'busy'
  end
  if record.used == 1 then
    queue:cancel(claim.id)
    return 'granted ' .. record:grant(claim).token .. ' ' .. text(claim.deadline - now)
  end
  return queue:wait(claim, stamp, push_front)
end

local function upgrade(key, list, from, token, id, lease, min_hold, stamp, info, seen)
  local queue = require('queue').open(key, list, 'exclusive')
  if not queue or not queue.record.exists then
    return 'lost'
  end
  local record = queue.record
  record:allow_when_full()
  record:raise_token(seen)
  queue:catch_up()
  local reply = decide(queue, from, token, record.new_holder(id, 'exclusive', lease, min_hold, info), stamp)
  queue:save()
  return queue:reply(reply)
end

return call.each(upgrade, 2, 8, 'grants')
