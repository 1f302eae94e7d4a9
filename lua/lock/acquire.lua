-- Takes a lock or permits, or joins the queue. Sent again, it reports where the claim stands.
--
-- Keys       the record, the queue's list
-- id         the claim: '<client>-<serial>'
-- mode       'exclusive', 'shared', 'upgradable', or a number of permits
-- lease      in ms
-- stamp      '0' to stay out of the queue; else a number that a handed-off grant echoes
-- info       '<pid> <host> <label>'
-- seen       the greatest token that the client has had from this server, or '0'
-- min_hold   how long the grant outlasts a release or a crash, in ms
-- permits    the size of the claim's handle on a semaphore; '0' for a lock
-- contended  '1' if the claim is exclusive or shared, will wait, and is likely to have to. It only saves work
-- Defaults   '0' for the last three
-- Replies    'granted <token> <ms left>', 'queued <place> <ms until a holder may expire>', 'busy',
--            'oversized <permits>', 'conflict'

local call = require('call')
local text = call.text

-- If none of a batch's keys exists, the records that it has met so far. The others need not be read.
local met = #KEYS > 2 and redis.call('EXISTS', KEYS[1]) == 0 and redis.call('EXISTS', unpack(KEYS)) == 0 and {}
-- The last grant of an idle lock. Those of a batch mostly differ only in their ids.
local last

-- The common case, without the cost of loading the queue: a lock that nobody holds or waits for.
-- `head` is nil if the record is known not to exist.
local function take_idle(key, head, id, mode, lease, info, seen)
  local is_new = not head or head[1] ~= layout.LOCK
  if head and (head[3] or head.err or (is_new and redis.call('EXISTS', key) == 1)) then
    return nil
  end
  local least = (head and head[2] or 0) + 1
  local token, deadline, holder, reply
  if last and least <= last.covers and last.seen == seen and last.mode == mode and last.lease == lease
    and last.info == info then
    token, deadline, holder, reply = last.token, last.deadline, last.holder, last.reply
  else
    local now, micros = call.now()
    local usual = math.max(micros, seen + 1)
    token, deadline = text(least > usual and least or usual), now + lease
    holder = layout.holder(text(deadline), mode, token, text(now), '0', '0', 'held', info)
    reply = 'granted ' .. token .. ' ' .. lease
    -- A token that one record has raised serves no other.
    last = #KEYS > 2 and least <= usual and {
      covers = usual, seen = seen, mode = mode, lease = lease, info = info,
      token = token, deadline = deadline, holder = holder, reply = reply,
    }
  end
  if is_new then
    redis.call('HSET', key, 'format', layout.LOCK, 'token', token, 'state', id, layout.HOLDS .. id, '1',
      layout.HOLDER .. id, holder)
  else
    redis.call('HSET', key, 'token', token, 'state', id, layout.HOLDS .. id, '1', layout.HOLDER .. id, holder)
  end
  call.expire(key, deadline, call.retention)
  return reply
end

local function decide(queue, claim, stamp)
  local record, now = queue.record, call.now()
  local holder = record:holder(claim.id)
  if holder and holder.deadline <= now then
    record:remove_holder(holder)
    queue:advance()
    holder = nil
  end
  if holder and holder.phase ~= 'kept' then
    if holder.phase == 'offered' then
      holder.phase, holder.deadline, holder.since, holder.min_hold = 'held', claim.deadline, now, claim.min_hold
    end
    -- Written even when unchanged: WAIT vouches only for what its own connection wrote.
    record:put_holder(holder)
    return 'granted ' .. holder.token .. ' ' .. text(holder.deadline - now)
  end
  if holder or record:tombstone(claim.id) then
    return 'busy'
  end
  if record:is_oversized(claim.mode) then
    queue:cancel(claim.id)
    return 'oversized ' .. text(record.permits)
  end
  if record.waiting == 0 and record:admits(claim.mode) then
    return 'granted ' .. record:grant(claim).token .. ' ' .. text(claim.deadline - now)
  end
  return queue:wait(claim, stamp, queue.push)
end

local function acquire(key, list, id, mode, lease, stamp, info, seen, min_hold, permits, contended)
  min_hold, permits = min_hold or '0', permits or '0'
  local reply = contended == '1' and require('fast_enqueue')(key, list, id, mode, stamp, info, seen)
  if reply then
    return reply
  end
  local is_lock = permits == '0'
  local is_new = met and not met[key]
  if is_new then
    met[key] = true
  end
  local head = is_lock and not is_new and redis.pcall('HMGET', key, 'format', 'token', 'state') or nil
  reply = is_lock and min_hold == '0' and mode ~= 'upgradable' and take_idle(key, head, id, mode, lease, info, seen)
  if reply then
    return reply
  end
  local queue = require('queue').open(key, list, mode, head)
  if not queue then
    return 'conflict'
  end
  local record = queue.record
  if record.used + record.waiting > 0 then
    -- A full server turns away new claims, but one that it has already must be able to take its grant.
    local known = redis.call('HMGET', key, layout.HOLDER .. id, layout.WAITER .. id)
    if known[1] or known[2] then
      record:allow_when_full()
    end
  end
  record:raise_token(seen)
  record:note_size(permits)
  queue:catch_up()
  reply = decide(queue, record.new_holder(id, mode, lease, min_hold, info), stamp)
  queue:save()
  return queue:reply(reply)
end

return call.each(acquire, 2, 9, 'grants')
