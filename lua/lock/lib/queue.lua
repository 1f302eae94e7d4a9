-- The queue discipline, shared by exclusive, shared and counted holds: first come, first served.
--
-- The list has the order and the record has the waiters, so a cancelled waiter leaves an entry that is skipped later.
-- The list is trimmed last, because a migrating slot forbids touching a key that the script has emptied.

local call = require('call')
local Record = require('record')
local text = call.text

local Queue = {}
Queue.__index = Queue

-- How many entries one call may pass, beyond the first for each of its operations.
local steps_left = 64
-- How soon a waiter should look again while a cleanup hides the next expiry, in ms.
local UNFINISHED_PAUSE = 50

-- Gives nil when either key holds something else. Writes nothing.
function Queue.open(key, list, mode, head)
  local record = Record.open(key, mode, head)
  if not record then
    return nil
  end
  local self = setmetatable({
    record = record, list = list, length = 0, passed = 0, messages = {}, heartbeats = {},
  }, Queue)
  if record.waiting > 0 then
    self.length = redis.call('LLEN', list)
  end
  return self
end

-- Sends a hint to the client behind a claim, once everything is written.
function Queue:notify(id, message)
  table.insert(self.messages, { client = layout.client_of(id), text = message })
end

-- The deadline at which the client's waiters die, and the stamp that it sent with that heartbeat.
function Queue:last_heartbeat(client)
  if not self.heartbeats[client] then
    local value = redis.call('HGET', self.record.key, layout.HEARTBEAT .. client) or layout.NO_HEARTBEAT
    local deadline, stamp = string.match(value, layout.HEARTBEAT_PATTERN)
    self.heartbeats[client] = { deadline = deadline + 0, stamp = stamp }
  end
  return self.heartbeats[client]
end

-- Keeps all the waiters of one client alive. Neither value moves back, so a late heartbeat does no harm.
function Queue:heartbeat(client, stamp)
  local record = self.record
  local heartbeat = self:last_heartbeat(client)
  local deadline = math.max(heartbeat.deadline, call.now() + call.waiter_timeout)
  heartbeat.deadline = deadline
  heartbeat.stamp = stamp + 0 > heartbeat.stamp + 0 and stamp or heartbeat.stamp
  redis.call('HSET', record.key, layout.HEARTBEAT .. client, layout.heartbeat(text(deadline), heartbeat.stamp))
  record.purge = Record.earlier(record.purge, deadline)
  record.last_deadline = math.max(record.last_deadline, deadline)
  self.extended = true
end

function Queue:waiter(id)
  local value = self.record.waiting > 0 and redis.call('HGET', self.record.key, layout.WAITER .. id)
  return value and Record.parse_waiter(value) or nil
end

-- Whether the list was evicted or deleted, and the record still has waiters from it.
function Queue:is_list_lost()
  return self.length - self.passed < self.record.waiting
end

-- Whether the list's key is ours to push to. A list of ours can outlast a record that was deleted by hand.
function Queue:claim_list()
  if self.length > 0 or redis.call('EXISTS', self.list) == 0 then
    return true
  end
  local entry = redis.pcall('LINDEX', self.list, '0')
  if type(entry) ~= 'string' or not string.find(entry, '^waiter:%x+%-%d+$') then
    return false
  end
  self.length = redis.call('LLEN', self.list)
  self.passed = self.length
  return true
end

-- Adds a waiter at the back and gives its place. Places are times, so they keep rising after the record is lost.
function Queue:push(id, mode, info)
  local record = self.record
  local _, micros = call.now()
  record.last = math.max(micros, record.last + 1)
  if record.waiting == 0 then
    record.first = record.last
  end
  record:put_waiter(id, record.last, mode, info)
  self.length = redis.call('RPUSH', self.list, layout.WAITER .. id)
  return record.last
end

function Queue:cancel(id)
  local record = self.record
  local removed = redis.call('HDEL', record.key, layout.WAITER .. id)
  record.waiting, self.has_shrunk = record.waiting - removed, self.has_shrunk or removed > 0
end

-- The waiter behind an entry, with its client's heartbeat, as the offer that it may get. Gives nil if it was cancelled.
function Queue:waiter_at(index)
  local entry = redis.call('LINDEX', self.list, text(index))
  local value = redis.call('HGET', self.record.key, entry)
  if not value then
    return nil
  end
  local id, waiter = string.sub(entry, #layout.WAITER + 1), Record.parse_waiter(value)
  local heartbeat = self:last_heartbeat(layout.client_of(id))
  return {
    id = id, place = waiter.place, mode = waiter.mode, info = waiter.info,
    stamp = heartbeat.stamp, deadline = heartbeat.deadline, min_hold = 0, phase = 'offered',
  }
end

local function may_pass(index)
  steps_left = steps_left - (index > 0 and 1 or 0)
  return index == 0 or steps_left >= 0
end

-- Grants to waiters at the head for as long as they fit, and drops those that are dead or can never fit.
function Queue:advance()
  local record = self.record
  while record.waiting > 0 and record.mode ~= 'exclusive' and self.passed < self.length do
    local waiter = self:waiter_at(self.passed)
    local is_valid = waiter and waiter.deadline > call.now() and not record:is_oversized(waiter.mode)
    if is_valid and not record:admits(waiter.mode) then
      self.head = waiter
      -- Only an upgrade has such a place. The reader that is left should be its own.
      if waiter.place < record.first and record.used == 1 and record.has_lost_holder then
        self:notify(waiter.id, 'again ' .. waiter.id)
      end
      return
    end
    if not may_pass(self.passed) then
      self.is_unfinished = true
      return
    end
    if is_valid then
      -- The offer ends when the waiter would have died, so a dead grantee costs nothing extra.
      local mode = waiter.mode
      local holder = record:grant(waiter)
      self:notify(waiter.id, 'granted ' .. waiter.id .. ' ' .. holder.token .. ' ' .. waiter.stamp .. ' '
        .. mode .. ' ' .. record.key)
    end
    if waiter then
      self:cancel(waiter.id)
      record.first = waiter.place + 1
    end
    self.passed = self.passed + 1
  end
end

function Queue:needs_cleanup()
  local record = self.record
  return self:is_list_lost() or record:is_due(record.expiry) or record:is_due(record.purge)
end

-- Takes the record a step towards the present: expires what is due, then grants what that frees.
function Queue:catch_up()
  if self:is_list_lost() then
    self.passed = self.length
  end
  if self:needs_cleanup() then
    require('cleanup')(self.record, self:is_list_lost())
    self.is_unfinished = self:needs_cleanup()
  end
  self:advance()
end

-- The first waiter that is alive, unless it is too far back. Passes the cancelled entries at the head.
function Queue:find_head()
  for index = self.passed, self.length - 1 do
    local waiter = self:waiter_at(index)
    if waiter and waiter.deadline > call.now() then
      return waiter
    end
    if not may_pass(index) then
      return nil
    end
    if not waiter and index == self.passed then
      self.passed = index + 1
    end
  end
end

-- Only a call finds that a holder has expired. So when that time or the head of the queue has changed, the head is
-- told when to make one, unless its next heartbeat comes first. It always does if the holder has only an offer.
function Queue:announce_expiry()
  local record, now = self.record, call.now()
  local holder = record.next_to_expire
  if record.expiry > now and (holder and holder.phase ~= 'offered' or not holder and self.has_shrunk) then
    local head = self.head or self:find_head()
    if head and (holder or self.passed > 0) and 2 * (record.expiry - now) < head.deadline - now then
      self:notify(head.id, 'expires ' .. head.id .. ' ' .. text(record.expiry - now))
    end
  end
end

-- In how many ms a waiter should send a heartbeat, at the latest.
function Queue:time_to_expiry()
  local record = self.record
  return text(self.is_unfinished and UNFINISHED_PAUSE or record.used == 0 and call.waiter_timeout
    or math.max(record.expiry - call.now(), 0))
end

-- The reply to a claim that cannot be granted now. If it is to wait and has no place yet, `push` gives it one.
function Queue:wait(claim, stamp, push)
  if stamp == '0' or self:is_list_lost() then
    return 'busy'
  end
  local waiter = self:waiter(claim.id)
  if not waiter and not self:claim_list() then
    return 'conflict'
  end
  local place = waiter and waiter.place or push(self, claim.id, claim.mode, claim.info)
  self:heartbeat(layout.client_of(claim.id), stamp)
  return 'queued ' .. text(place) .. ' ' .. self:time_to_expiry()
end

function Queue:save()
  local record = self.record
  record:save()
  if record.waiting > 0 then
    self:announce_expiry()
    if self.length - self.passed > 2 * record.waiting + 64 then
      require('compact')(self)
    end
    if self.extended then
      call.expire(self.list, record.last_deadline, call.retention)
    end
    if self.passed > 0 then
      redis.call('LTRIM', self.list, text(self.passed), '-1')
    end
  elseif self.length > 0 then
    redis.call('DEL', self.list)
  end
  for _, message in ipairs(self.messages) do
    require('inbox').send(record.key, message.client, message.text)
  end
end

-- Marks the reply if `advance` has more to do.
function Queue:reply(reply)
  return self.is_unfinished and 'unfinished ' .. reply or reply
end

-- Ends a release: leaves a tombstone if `doubt` is '1', passes the lock on, and gives the reply.
function Queue:finish_release(id, doubt, reply)
  if doubt == '1' then
    self.record:add_tombstone(id, 'ended')
  end
  self:catch_up()
  self:save()
  return self:reply(reply)
end

return Queue
