-- Moves a hold to a new id, under a new token, with nobody in between. It detaches a guard and resumes a ticket.
--
-- Keys           the record, the queue's list
-- from           the id that holds now, and its...
-- token          ...token
-- id, mode, lease, min_hold, info, seen  as for acquire
-- min_hold_kept  at most how many ms of the old minimum hold carry over. With a word in its place, all of it does
-- Replies        'granted <token> <ms left> <ms of minimum hold left>', 'lost',
--                'overfull' while restored holds keep a semaphore over its size, since this one may be out of date

local call = require('call')

-- A leader's value goes with its hold.
local function move_leader(key, from, holder)
  local id, value = string.match(redis.call('HGET', key, 'leader') or '', '^(%S+) %d+ %d+ (.*)$')
  if id == from then
    redis.call('HSET', key, 'leader', holder.id .. ' ' .. holder.token .. ' 0 ' .. value)
  end
end

local function take_over(key, list, from, token, id, mode, lease, min_hold, info, min_hold_kept, seen)
  local queue, now = require('queue').open(key, list, mode), call.now()
  local record = queue and queue.record
  if not record or record:tombstone(id) then
    return 'lost'
  end
  local holder = record:holder(id)
  if holder then
    -- This request has run before, and its reply was lost.
    if holder.phase == 'kept' or holder.deadline <= now then
      return 'lost'
    end
    record:allow_when_full()
    record:put_holder(holder)
  else
    local old = record:live_holder(from, token)
    local is_upgradable = redis.call('HGET', key, 'upgradable') == from
    if not old or mode ~= (is_upgradable and 'upgradable' or old.mode) then
      return 'lost'
    end
    if record.permits and record.used > record.permits and redis.call('HEXISTS', key, 'overfull') == 1 then
      queue:catch_up()
      queue:save()
      return 'overfull'
    end
    record:remove_holder(old)
    record:add_tombstone(from, 'ended')
    record:raise_token(seen)
    local owed = old.min_hold > 0 and old.since + old.min_hold - now or 0
    min_hold = math.max(tonumber(min_hold), math.min(owed, tonumber(min_hold_kept) or owed))
    holder = record:grant(record.new_holder(id, mode, lease, min_hold, info))
    move_leader(key, from, holder)
  end
  queue:save()
  local kept_for = holder.min_hold > 0 and math.max(holder.since + holder.min_hold - now, 0) or 0
  return 'granted ' .. holder.token .. ' ' .. call.text(holder.deadline - now) .. ' ' .. call.text(kept_for)
end

return call.each(take_over, 2, 9)
