-- Marks a job as done and releases its lock, so that nobody finds the lock free before the mark is there.
--
-- Keys     the lock's record, its queue's list, the job's mark
-- id       the claim that ran the job. The mark is made even if that has lost the lock
-- spent, doubt  as for lock/release
-- run, period, span  as for read
-- began    when the run began, in ms
-- Replies  'done', 'conflict' (the lock is released all the same)

local call = require('call')
local text = call.text

local function mark(key, id, run, period, span, began)
  local signal, done_until, last = require('mark')(key)
  if not signal then
    return 'conflict'
  end
  local now, state = call.now(), signal.state or '0'
  local time = period > 0 and began or now
  local from = period > 0 and math.floor(time / period) * period or time
  local deadline = from + period + span
  local is_repeat = signal:get('marked:by') == id
  local is_outdated = last and last > time or not last and done_until > deadline
  signal:keep_until(math.max(deadline, now) + call.retention)
  signal:put('marked:by', signal.expires, id)
  if run ~= '' and not is_repeat then
    local latest = math.max(deadline, tonumber(signal:get('keys:latest') or 0))
    signal:put('key:' .. run, deadline, text(deadline))
    signal:put('keys:latest', latest, text(latest))
  elseif not is_repeat and not is_outdated then
    state = text(deadline)
    -- A clock that is set back by less than the span still finds the job done.
    signal:put('run:last', signal.expires, text(math.max(from - span, 0)) .. ' ' .. text(time) .. ' ' .. state)
  end
  signal:save(state)
  return 'done'
end

local function complete(key, list, mark_key, id, spent, doubt, run, period, span, began)
  -- A full server refuses a script only if its first write can grow memory.
  redis.pcall('HDEL', key, '')
  local reply = mark(mark_key, id, run, tonumber(period), tonumber(span), tonumber(began))
  local queue = require('queue').open(key, list, 'exclusive')
  local holder = queue and queue.record:holder(id)
  if not queue or (not holder and doubt == '0') then
    return reply
  end
  if holder then
    queue.record:remove_holder(holder, tonumber(spent))
  end
  return queue:finish_release(id, doubt, reply)
end

return call.each(complete, 3, 7)
