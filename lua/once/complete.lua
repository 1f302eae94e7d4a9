-- Marks a job as done and releases its lock, so that nobody finds the lock free before the mark is there.
--
-- Keys     the lock's record, its queue's list, the job's mark
-- id       the claim that ran the job. The mark is made even if that has lost the lock
-- spent, doubt  as for lock/release
-- run, period, span  as for read
-- began    when the run began, in ms
-- Replies  'done', 'conflict' (the lock is released all the same)

local call = require('call')
local mark = require('mark')
local text = call.text

local function record_success(key, id, run, period, span, began)
  local signal, done_until, last = mark.open(key)
  if not signal then
    return 'conflict'
  end
  local now, state = call.now(), signal.state or '0'
  local time = period > 0 and began or now
  local from = period > 0 and math.floor(time / period) * period or time
  local deadline = from + period + span
  -- A clock that is set back by less than the span still finds the job done.
  local valid_from = text(math.max(from - span, 0))
  local is_repeat = mark.has_completed(signal, id)
  local is_outdated = last and last > time or not last and done_until > deadline
  signal:keep_until(math.max(deadline, now) + call.retention)
  mark.note_completion(signal, id)
  if run ~= '' and not is_repeat then
    local latest = math.max(deadline, tonumber(signal:get('keys:latest') or 0))
    signal:put('key:' .. run, deadline, valid_from .. ' ' .. text(deadline))
    signal:put('keys:latest', latest, text(latest))
  elseif not is_repeat and not is_outdated then
    state = text(deadline)
    signal:put('run:last', signal.expires, valid_from .. ' ' .. text(time) .. ' ' .. state)
  end
  signal:save(state)
  return 'done'
end

local function complete(key, list, mark_key, id, spent, doubt, run, period, span, began)
  -- A full server refuses a script only if its first write can grow memory.
  redis.pcall('HDEL', key, '')
  local reply = record_success(mark_key, id, run, tonumber(period), tonumber(span), tonumber(began))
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
