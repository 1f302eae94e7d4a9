-- Puts a hold back on a master that may have forgotten it, while that master is paused. It is a renewal that may
-- create the hold. Only a holder that still trusts its hold sends it, so a rival with a lower token is out of date.
--
-- Keys          the record, the queue's list
-- id, kind, token, lease, min_hold, spent, holds, revision  as for renew
-- mode          what it holds now: 'exclusive', 'shared', 'upgradable', or a number of permits
-- info          '<pid> <host> <label>'
-- read          for an upgrade, the id of its read; else ''
-- leader        for a leader, the serial and the value of its last proclaim; else ''
-- paused_until  the server's time, in ms, from which others may have been granted the lock
-- Replies       'renewed', 'lost'

local call = require('call')
local Record = require('record')
local text = call.text

-- Removes the holders that have expired or have only an offer, and gives the rest.
local function confirmed_holders(record)
  local fields, holders = redis.call('HGETALL', record.key), {}
  for index = 1, #fields, 2 do
    local kind, id = string.match(fields[index], '^(%l+:)(.*)$')
    local holder = kind == layout.HOLDER and Record.parse_holder(id, fields[index + 1])
    if holder and (holder.phase == 'offered' or holder.deadline <= call.now()) then
      record:remove_holder(holder)
    elseif holder then
      holders[#holders + 1] = holder
    end
  end
  return holders
end

-- Makes room on a lock. Gives false if a later holder is in the way.
local function settle_rivals(record, id, mode, token, read)
  local rivals, upgradable = {}, redis.call('HGET', record.key, 'upgradable')
  for _, holder in ipairs(confirmed_holders(record)) do
    local is_partner = holder.id == read
      or (mode == 'upgradable' and layout.client_of(holder.id) == layout.client_of(id))
    local conflicts = mode == 'exclusive' or holder.mode == 'exclusive'
      or (mode == 'upgradable' and holder.id == upgradable)
    if conflicts and not is_partner then
      if tonumber(holder.token) > tonumber(token) then
        return false
      end
      rivals[#rivals + 1] = holder
    end
  end
  for _, rival in ipairs(rivals) do
    if mode == 'exclusive' then
      record:remove_holder(rival)
    elseif rival.mode == 'exclusive' then
      -- That writer may have downgraded, and still hold.
      rival.mode, record.mode = 'shared', 'shared'
      record:put_holder(rival)
    end
  end
  return true
end

-- A semaphore cannot tell which holders are out of date, so it goes over its size until those expire.
local function make_room_for_permits(record, mode)
  if not record.permits or record:admits(mode) or redis.call('HEXISTS', record.key, 'overfull') == 1 then
    return
  end
  confirmed_holders(record)
  if not record:admits(mode) then
    redis.call('HSET', record.key, 'overfull', '1')
  end
end

local function restore(
  key, list, id, kind, token, lease, min_hold, spent, holds, revision, mode, info, read, leader, paused_until)
  local queue, now = require('queue').open(key, list, kind), call.now()
  local record = queue and queue.record
  if not record or record:tombstone(id) then
    return 'lost'
  end
  local old = record:holder(id)
  if old and (old.phase == 'kept' or old.token ~= token and old.phase ~= 'offered') then
    return 'lost'
  end
  if now >= tonumber(paused_until) and not record:live_holder(id, token) then
    return 'lost'
  end
  record:allow_when_full()
  record:note_size(kind)
  -- This master may have missed the grant, and still have the claim in its queue or have made it an offer.
  queue:cancel(id)
  if old and old.token ~= token then
    record:remove_holder(old)
    old = nil
  end
  local holder = old or { id = id, token = token, since = now, min_hold = 0, deadline = 0, revision = 0, info = info }
  if old and old.revision > tonumber(revision) then
    -- A later call has overtaken this one, and may have brought a downgrade.
    mode, holds = old.mode, redis.call('HGET', key, layout.HOLDS .. id) or holds
  end
  if old then
    record:uncount_holder(old)
    redis.call('HDEL', key, layout.HOLDER .. id)
  end
  if tonumber(mode) then
    make_room_for_permits(record, mode)
  elseif not record:admits(mode) and not settle_rivals(record, id, mode, token, read) then
    redis.call('HDEL', key, layout.HOLDS .. id)
    queue:save()
    return 'lost'
  end

  if min_hold ~= '0' then
    holder.min_hold = math.max(holder.min_hold, now - holder.since + min_hold)
  end
  holder.deadline = math.max(holder.deadline, now + lease, holder.since + holder.min_hold)
  holder.mode, holder.phase, holder.revision = mode, 'held', math.max(holder.revision, tonumber(revision))
  record:raise_token(token + Record.RUN)
  record:add_holder(holder, holds)
  if spent ~= '0' then
    redis.call('HSET', key, 'handed', token .. ' ' .. text(token + spent))
  end
  if leader ~= '' then
    require('leader').set(key, id, token, string.match(leader, '^(%d+) (.*)$'))
  end
  queue:save()
  return 'renewed'
end

return call.each(restore, 2, 13)
