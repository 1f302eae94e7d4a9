-- The hash behind whatever is not held: a line of state, and entries that expire.
--
-- An entry is a field '<kind>:<id>' whose value is '<deadline> <text>'. Nothing is written before save.
--
-- `tidy` is when to look for expired entries, and `horizon` when the key expires. `cleanup` is '<passes that must yet
-- wake watchers> <fields read> <cursor>'. 'watch:<client>' is '<waiting since> <info>' of a client that the next change
-- sends a `wake`.
--
-- Format       State                 Other entries
-- latch/1      see latch/lib         'done:<id>': that request's reply. 'deleted:round': the last round deleted
-- condition/1  the round             'done:<client>': the serial of that client's last notification
-- election/1   '-'
-- waiting/1    empty                 'client:<client>': '<tasks that wait there>[ <ms of the longest wait> <info>]'

local call = require('call')
local text = call.text

local Signal = {}
Signal.__index = Signal

-- Removing expired entries means reading them all, so the more there are, the less often we do it.
local FIELDS_PER_MS = 20
local PURGE_GAP = 1000

-- Gives nil when the key holds something else.
function Signal.open(key, format)
  local head = redis.pcall('HMGET', key, 'format', 'state', 'tidy', 'horizon', 'cleanup')
  if head.err and not string.find(head.err, 'WRONGTYPE', 1, true) then
    error(head)
  end
  if head[1] ~= format and (head.err or redis.call('EXISTS', key) == 1) then
    return nil
  end
  if head[4] and head[4] + 0 < call.now() then
    -- With a TTL it would have gone, and all its entries have expired.
    head = { format }
  end
  local wakes, scanned, cursor = string.match(head[5] or '0 0 0', '^(%d+) (%d+) (.*)$')
  return setmetatable({
    key = key, format = format, exists = head[1] == format, state = head[2] or nil,
    purge = (head[3] or call.now() + PURGE_GAP) + 0, expires = (head[4] or 0) + 0, added = {},
    -- How many passes over the entries must yet wake the watchers, and how far the present pass has come.
    wakes = wakes + 0, scanned = scanned + 0, cursor = cursor, has_cleanup_field = head[5],
  }, Signal)
end

-- An entry's deadline and text.
function Signal.parse(value)
  local deadline, entry = string.match(value, '^(%d+) (.*)$')
  return tonumber(deadline), entry
end

-- The text of an entry, unless it has expired.
function Signal:get(field)
  local deadline, entry = Signal.parse(self.added[field] or redis.call('HGET', self.key, field) or '0 ')
  return deadline > call.now() and entry or nil
end

function Signal:keep_until(time)
  self.expires = math.max(self.expires, time)
end

function Signal:put(field, deadline, entry)
  self.added[field] = text(deadline) .. ' ' .. entry
  self:keep_until(deadline)
end

-- Asks for a hint to `client` at the next change, for one waiter timeout.
function Signal:watch(client, info)
  local field, now = 'watch:' .. client, call.now()
  self:put(field, now + call.waiter_timeout, self:get(field) or text(now) .. ' ' .. info)
end

-- Removes the expired entries on the next page. If a wake is due it ends the watches too, and gives their clients.
function Signal:clean_page()
  local now, clients = call.now(), {}
  local fields, cursor = require('scan')(self.key, self.cursor)
  for index = 1, #fields, 2 do
    local kind, id = string.match(fields[index], '^(%l+):(.*)$')
    local expired = kind and Signal.parse(fields[index + 1]) <= now
    if expired or (kind == 'watch' and self.wakes > 0) then
      redis.call('HDEL', self.key, fields[index])
      clients[#clients + 1] = not expired and id or nil
    end
  end
  self.cursor, self.scanned = cursor or '0', self.scanned + math.floor(#fields / 2)
  if not cursor then
    self.purge = now + PURGE_GAP + math.floor(self.scanned / FIELDS_PER_MS)
    self.wakes, self.scanned = math.max(self.wakes - 1, 0), 0
  end
  return clients
end

-- Writes everything, and with `wake` starts to tell the watchers.
function Signal:save(state, wake)
  if self.exists then
    -- A full server refuses a script only if its first write can grow memory. What has begun must be able to end.
    redis.call('HDEL', self.key, '')
  end
  if wake then
    -- Starting again would let frequent changes keep a pass from its end, so a whole one follows this one.
    self.wakes = self.cursor == '0' and 1 or 2
  end
  local clients = (self.wakes > 0 or self.purge <= call.now()) and self:clean_page() or {}
  if self.wakes > 0 or self.cursor ~= '0' then
    self.added.cleanup = text(self.wakes) .. ' ' .. text(self.scanned) .. ' ' .. self.cursor
  elseif self.has_cleanup_field then
    redis.call('HDEL', self.key, 'cleanup')
  end
  -- `tidy` is when to look for expired entries, and `horizon` is when the key expires.
  local fields = { 'format', self.format, 'state', state, 'tidy', text(self.purge), 'horizon', text(self.expires) }
  for field, value in pairs(self.added) do
    local count = #fields
    fields[count + 1], fields[count + 2] = field, value
  end
  redis.call('HSET', self.key, unpack(fields))
  call.expire(self.key, self.expires, 0)
  for _, client in ipairs(clients) do
    require('inbox').send(self.key, client, 'wake ' .. self.key)
  end
end

-- Marks the reply if some watchers have yet to be told.
function Signal:reply(reply)
  return self.wakes > 0 and 'unfinished ' .. reply or reply
end

return Signal
