-- The queue discipline, shared by exclusive, shared and counted holds: first come, first served.
--
-- The list has the order and the record has the waiters, so a cancelled waiter leaves an entry that is skipped later.
-- The list is trimmed last, because a migrating slot forbids touching a key that the script has emptied.

local call = require('call')
local Record = require('record')
local text = call.text

local Queue = {}
Queue.__index = Queue

local function client_of(id)
  return string.match(id, '^%x+')
end

-- Gives nil when either key holds something else. Writes nothing.
function Queue.open(key, list, mode, head)
  local record = Record.open(key, mode, head)
  if not record then
    return nil
  end
  local self = setmetatable({ record = record, list = list, length = 0, passed = 0, messages = {} }, Queue)
  if record.waiting > 0 then
    self.length = redis.call('LLEN', list)
  end
  return self
end

-- Sends a hint to the client behind a claim, once everything is written.
function Queue:tell(id, message)
  local channel = string.match(self.record.key, '^[^{]*') .. 'inbox:' .. client_of(id)
  table.insert(self.messages, { channel = channel, text = message })
end

-- When the client's waiters die, and the stamp that it sent with that heartbeat.
function Queue:pulse(client)
  local value = redis.call('HGET', self.record.key, 'client:' .. client) or '0 0'
  local deadline, stamp = string.match(value, '^(%d+) (%d+)$')
  return tonumber(deadline), stamp
end

-- Keeps all the waiters of one client alive. Neither value moves back, so a late heartbeat does no harm.
function Queue:beat(client, stamp)
  local record = self.record
  local deadline, old_stamp = self:pulse(client)
  deadline = math.max(deadline, call.now() + call.waiter_timeout)
  stamp = tonumber(stamp) > tonumber(old_stamp) and stamp or old_stamp
  redis.call('HSET', record.key, 'client:' .. client, text(deadline) .. ' ' .. stamp)
  record.tidy = Record.earlier(record.tidy, deadline)
  record.horizon = math.max(record.horizon, deadline)
  self.extended = true
end

function Queue:waiter(id)
  local value = self.record.waiting > 0 and redis.call('HGET', self.record.key, 'waiter:' .. id)
  return value and Record.parse_waiter(value) or nil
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
  redis.call('HSET', record.key, 'waiter:' .. id, text(record.last) .. ' ' .. mode .. ' ' .. info)
  self.length = redis.call('RPUSH', self.list, 'waiter:' .. id)
  record.waiting = record.waiting + 1
  return record.last
end

function Queue:cancel(id)
  local record = self.record
  record.waiting = record.waiting - redis.call('HDEL', record.key, 'waiter:' .. id)
end

-- Grants to waiters at the head for as long as they fit, and drops those that are dead or can never fit.
function Queue:advance()
  local record = self.record
  while record.waiting > 0 and record.mode ~= 'exclusive' and self.passed < self.length do
    local entry = redis.call('LINDEX', self.list, text(self.passed))
    local value = redis.call('HGET', record.key, entry)
    if value then
      local id, waiter = string.sub(entry, #'waiter:' + 1), Record.parse_waiter(value)
      local deadline, stamp = self:pulse(client_of(id))
      if deadline > call.now() and Record.weight(waiter.mode) <= (record.permits or 1) then
        if not record:admits(waiter.mode) then
          return
        end
        -- The offer ends when the waiter would have died, so a dead grantee costs nothing extra.
        local holder = record:grant({
          id = id, mode = waiter.mode, deadline = deadline, min_hold = 0, phase = 'offered', info = waiter.info,
        })
        self:tell(id, 'granted ' .. id .. ' ' .. holder.token .. ' ' .. stamp .. ' ' .. waiter.mode .. ' '
          .. record.key)
      end
      self:cancel(id)
      record.first = waiter.place + 1
    end
    self.passed = self.passed + 1
  end
end

-- Brings the record up to the present: expires what is due, then grants what that frees.
function Queue:catch_up()
  local record, now = self.record, call.now()
  local list_lost = self.length < record.waiting
  if list_lost or (record.expiry > 0 and record.expiry <= now) or (record.tidy > 0 and record.tidy <= now) then
    require('sweep')(record, list_lost)
  end
  self:advance()
end

-- Copies the entries that still wait to the back, so that the trim takes all the old ones.
function Queue:compact()
  local entries = redis.call('LRANGE', self.list, text(self.passed), '-1')
  self.passed = self.length
  for _, entry in ipairs(entries) do
    if redis.call('HEXISTS', self.record.key, entry) == 1 then
      self.length = redis.call('RPUSH', self.list, entry)
    end
  end
end

function Queue:save()
  local record = self.record
  local expires = record:save()
  if record.waiting > 0 then
    if self.length - self.passed > 2 * record.waiting + 64 then
      self:compact()
    end
    if self.extended then
      redis.call('PEXPIREAT', self.list, expires)
    end
    if self.passed > 0 then
      redis.call('LTRIM', self.list, text(self.passed), '-1')
    end
  elseif self.length > 0 then
    redis.call('DEL', self.list)
  end
  -- An ACL may deny channels. Heartbeats then find the grant.
  for _, message in ipairs(self.messages) do
    redis.pcall('PUBLISH', message.channel, message.text)
  end
end

return Queue
