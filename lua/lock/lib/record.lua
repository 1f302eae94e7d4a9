-- The hash behind a lock or a semaphore. layout.lua spells its values.
--
-- format           'lock/1' or 'semaphore/1'
-- token            the greatest that may have been used
-- holder:<id>      a holder. Its mode is 'exclusive', 'shared' or a number of permits, and its info '<pid> <host>
--                  <label>'. Its phase is 'offered' (handed the lock, and not heard from since), 'held', or 'kept'
--                  (released, and staying for its minimum hold)
-- holds:<id>       its hold count
-- waiter:<id>      a waiter. Its place is a time in microseconds
-- client:<client>  the heartbeat that keeps all of that client's waiters alive
-- gone:<id>        a tombstone: '<expiry> ended' or '<expiry> forced'
-- state            a summary, so that no call reads every field. An idle record has none. It is a claim's id if that
--                  took an idle lock and only its renewals have followed. Otherwise its mode is 'free', 'exclusive',
--                  'shared' or 'permits', `used` counts holders or their permits, and a time of 0 means never
-- upgradable       the id of the reader that may upgrade, while that id holds
-- handed           '<token> <token now>': how far local hand-offs have taken that grant's token
-- newest           the id of the last exclusive grant, which a status in several pages could otherwise miss
-- executed         '<token> <serial> <reply>': the holder's last `execute`, so that a repeat gets the same reply
-- leader           see election/lib/leader.lua
-- cleanup          '<expiry> <purge> <token> <started> <fields read> <cursor>': how far cleanup.lua has come
-- permits          a semaphore's size
-- pinned           '1' if an operator set that size
-- resized          when the tombstone of the last change of that size expires
-- disputed         '<lower at> <raise at>': when a handle with a lower or a greater size may replace it
-- overfull         '1' while restored holds keep a semaphore over its size

local call = require('call')
local text = call.text

local Record = {}
Record.__index = Record

-- A client may use this many tokens past the one it was granted, for local hand-offs.
local RUN = 256

-- What `state` gives as its next expiry and purge during a cleanup. Both are then due, which keeps the fast paths out.
local CLEANING = 1

-- How long a semaphore whose size was set outlasts its last use.
local TEN_YEARS = 10 * 365 * 24 * 3600 * 1000

local function weight(mode)
  return tonumber(mode) or 1
end

-- Zero stands for "never".
local function earlier(time, other)
  return (time == 0 or other < time) and other or time
end

Record.RUN, Record.weight, Record.earlier = RUN, weight, earlier

function Record.parse_holder(id, value)
  local deadline, mode, token, since, min_hold, revision, phase, info = string.match(value, layout.HOLDER_PATTERN)
  return {
    id = id, deadline = deadline + 0, mode = mode, token = token, since = since + 0,
    min_hold = min_hold + 0, revision = revision + 0, phase = phase, info = info,
  }
end

function Record.parse_waiter(value)
  local zero, place, mode, info = string.match(value, layout.WAITER_PATTERN)
  return { place = place + 0, mode = zero == '' and mode or 'upgradable', info = info }
end

function Record:put_waiter(id, place, mode, info)
  place = text(place)
  if mode == 'upgradable' then
    place, mode = '0' .. place, 'exclusive'
  end
  redis.call('HSET', self.key, layout.WAITER .. id, layout.waiter(place, mode, info))
  self.waiting = self.waiting + 1
end

-- During a cleanup, `expiry` and `purge` are the earliest deadlines met or written since it began.
local function resume_cleanup(self)
  local expiry, purge, started, fields, cursor = string.match(redis.call('HGET', self.key, 'cleanup') or '',
    '^(%d+) (%d+) %d+ (%d+) (%d+) (.*)$')
  if cursor then
    self.cleanup = { started = tonumber(started), fields = tonumber(fields), cursor = cursor }
    self.expiry, self.purge = tonumber(expiry), tonumber(purge)
  end
end

-- Reads the record for a claim in `mode`, without writing. Without a mode it takes either kind.
-- Gives nil when the key holds something else.
-- `head` saves a read if the caller has just made it.
function Record.open(key, mode, head)
  head = head or redis.pcall('HMGET', key, 'format', 'token', 'state', 'permits', 'pinned', 'disputed')
  local format = tonumber(mode or head[4] or '') and layout.SEMAPHORE or layout.LOCK
  if head.err and not string.find(head.err, 'WRONGTYPE', 1, true) then
    error(head)
  end
  if head[1] ~= format and (head.err or redis.call('EXISTS', key) == 1) then
    return nil
  end
  local self = setmetatable({
    key = key, format = format, exists = head[1] == format, token = (head[2] or 0) + 0,
    permits = tonumber(head[4]), mode = 'free', used = 0, waiting = 0, first = 0, last = 0,
    expiry = 0, purge = 0, last_deadline = 0, is_pinned = head[5], disputed = head[6],
  }, Record)
  local state = head[3]
  if state then
    local held_as, used, waiting, first, last, expiry, purge, last_deadline = string.match(state, layout.STATE_PATTERN)
    if held_as then
      self.mode, self.used, self.waiting = held_as, used + 0, waiting + 0
      self.first, self.last = first + 0, last + 0
      self.expiry, self.purge, self.last_deadline = expiry + 0, purge + 0, last_deadline + 0
      if self.purge == CLEANING and self.expiry == CLEANING then
        resume_cleanup(self)
      end
    else
      -- The short form: the id of a holder that is alone on the record.
      local holder = self:holder(state)
      if holder then
        self.mode, self.used = holder.mode, 1
        self.expiry, self.last_deadline = holder.deadline, holder.deadline
      end
    end
  end
  return self
end

-- Whether a cleanup is under way, or `time` has come and calls for one.
function Record:is_due(time)
  return self.cleanup ~= nil or (time > 0 and time <= call.now())
end

-- Makes the next token greater than one that a client has seen, in case the server's clock has stepped back.
function Record:raise_token(seen)
  self.token = math.max(self.token, seen + 0)
end

-- A full server refuses a script only if its first write can grow memory, so this one comes first.
function Record:allow_when_full()
  redis.call('HDEL', self.key, '')
end

function Record:holder(id)
  local value = redis.call('HGET', self.key, layout.HOLDER .. id)
  return value and Record.parse_holder(id, value) or nil
end

-- The holder that was granted `token`, unless it has expired or let go.
function Record:live_holder(id, token)
  local holder = self:holder(id)
  if holder and holder.token == token and holder.phase ~= 'kept' and holder.deadline > call.now() then
    return holder
  end
end

-- The token of the task that has the grant now, as far as its client has reported local hand-offs.
function Record:present_token(holder)
  local handed = holder.mode == 'exclusive' and redis.call('HGET', self.key, 'handed') or ''
  local granted, present = string.match(handed, '^(%d+) (%d+)$')
  return granted == holder.token and present or holder.token
end

-- Hears from a handle of a semaphore with this size. The stored size gives way once no handle has confirmed it for the
-- retention. A greater size also waits until every claim of that time has ended or confirmed it.
function Record:note_size(size)
  size = tonumber(size)
  if not size or size == 0 or self.is_pinned or (size == self.permits and not self.disputed) then
    return
  end
  local lower_at, raise_at = string.match(self.disputed or '', '^(%d+) (%d+)$')
  local due = self.permits and tonumber(size < self.permits and lower_at or raise_at)
  -- With a TTL the record would have gone by now.
  local is_abandoned = self.used > 0 and self.last_deadline + call.retention < call.now()
  if not self.permits or size == self.permits or is_abandoned or (due and due <= call.now()) then
    redis.call('HSET', self.key, 'permits', text(size))
    if self.disputed then
      redis.call('HDEL', self.key, 'disputed')
    end
    self.permits = size
  elseif not due then
    lower_at = call.now() + call.retention
    redis.call('HSET', self.key, 'disputed', text(lower_at) .. ' ' .. text(math.max(lower_at, self.last_deadline)))
  end
end

-- Whether a claim in `mode` could never fit. A size of 0 is a pause, which waiters sit out.
function Record:is_oversized(mode)
  return self.permits ~= nil and self.permits > 0 and weight(mode) > self.permits
end

-- Whether a claim in `mode` can join the present holders.
function Record:admits(mode)
  if self.permits then
    return self.used + weight(mode) <= self.permits
  end
  if self.mode == 'shared' and mode == 'upgradable' then
    return not self:holder(redis.call('HGET', self.key, 'upgradable') or '')
  end
  return self.used == 0 or (mode == 'shared' and self.mode == 'shared')
end

-- Writes a holder, and its hold count when that is given.
function Record:put_holder(holder, holds)
  local value = layout.holder(text(holder.deadline), holder.mode, holder.token,
    text(holder.since), text(holder.min_hold), text(holder.revision), holder.phase, holder.info)
  if holds then
    redis.call('HSET', self.key, layout.HOLDER .. holder.id, value, layout.HOLDS .. holder.id, holds)
  else
    redis.call('HSET', self.key, layout.HOLDER .. holder.id, value)
  end
  if self.expiry == 0 or holder.deadline < self.expiry then
    self.expiry, self.next_to_expire = holder.deadline, holder
  end
  self.last_deadline = math.max(self.last_deadline, holder.deadline)
end

-- What `grant` takes for a claim that asks now.
function Record.new_holder(id, mode, lease, min_hold, info)
  min_hold = min_hold + 0
  local deadline = call.now() + math.max(lease + 0, min_hold)
  return { id = id, mode = mode, deadline = deadline, min_hold = min_hold, phase = 'held', info = info }
end

-- Adds a holder under the next token. `holder` brings its id, mode, deadline, min_hold, phase and info.
function Record:grant(holder)
  local now, micros = call.now()
  self.token = math.max(micros, self.token + 1)
  holder.token, holder.since, holder.revision = text(self.token), now, 0
  self:add_holder(holder, '1')
  return holder
end

function Record:add_holder(holder, holds)
  if holder.mode == 'upgradable' then
    -- It holds as any reader does, and this field names it for as long as it holds.
    holder.mode = 'shared'
    redis.call('HSET', self.key, 'upgradable', holder.id)
  end
  -- An upgradable read that moves to a ticket may have its write beside it.
  if self.mode ~= 'exclusive' then
    self.mode = tonumber(holder.mode) and 'permits' or holder.mode
  end
  self.used = self.used + weight(holder.mode)
  self.newest = holder.mode == 'exclusive' and holder.id
  self:put_holder(holder, holds)
end

-- Removes a holder that used `spent` tokens past its own. One that did not say may have used a whole run.
function Record:remove_holder(holder, spent)
  redis.call('HDEL', self.key, layout.HOLDER .. holder.id, layout.HOLDS .. holder.id,
    holder.mode == 'exclusive' and 'executed' or '')
  self.token = math.max(self.token, holder.token + (spent or RUN))
  self:uncount_holder(holder)
end

function Record:uncount_holder(holder)
  if self.permits and self.used > self.permits and self.used - weight(holder.mode) <= self.permits then
    redis.call('HDEL', self.key, 'overfull')
  end
  self.used, self.has_lost_holder = self.used - weight(holder.mode), true
  if self.used == 0 then
    self.mode, self.expiry = 'free', 0
  elseif holder.mode == 'exclusive' then
    -- It was an upgrade, and its reader stays.
    self.mode = 'shared'
  end
end

-- Leaves a tombstone, which turns away a late acquire under this id. The first reason stands.
function Record:add_tombstone(id, reason, memory)
  local expiry = call.now() + (memory or call.retention)
  redis.call('HSETNX', self.key, layout.TOMBSTONE .. id, text(expiry) .. ' ' .. reason)
  self.purge = earlier(self.purge, expiry)
end

-- The reason on this id's tombstone, if it has one.
function Record:tombstone(id)
  local value = (self.purge > 0 or self.cleanup) and redis.call('HGET', self.key, layout.TOMBSTONE .. id)
  return value and string.match(value, '%l+$')
end

-- The key stays for the retention after this time, which may have passed.
function Record:needed_until()
  -- The tombstone of a resize can be needed for longer than the retention.
  local resized = self.permits and self.purge > 0 and redis.call('HGET', self.key, 'resized') or 0
  local kept_until = self.is_pinned and call.now() + TEN_YEARS or tonumber(resized)
  return math.max(self.last_deadline, kept_until - call.retention)
end

-- Writes the summary back and sets the expiry.
function Record:save()
  local now = call.now()
  if self.used == 0 and self.waiting == 0 then
    self.last_deadline = now
  end
  local pass = self.cleanup
  if self.used == 0 and self.waiting == 0 and self.purge == 0 and not pass then
    redis.call('HSET', self.key, 'format', self.format, 'token', text(self.token))
    redis.call('HDEL', self.key, 'state', 'newest')
  else
    local state = layout.state(self.mode, text(self.used), text(self.waiting), text(self.first),
      text(self.last), text(pass and CLEANING or self.expiry), text(pass and CLEANING or self.purge),
      text(self.last_deadline))
    redis.call('HSET', self.key, 'format', self.format, 'token', text(self.token), 'state', state,
      unpack(self.newest and { 'newest', self.newest } or {}))
  end
  if pass then
    redis.call('HSET', self.key, 'cleanup', string.format('%.0f %.0f %.0f %.0f %.0f %s', self.expiry, self.purge,
      self.token, pass.started, pass.fields, pass.cursor))
  end
  call.expire(self.key, math.max(self:needed_until(), now), call.retention)
end

return Record
