-- The hash behind a red lock on one node.
--
-- format      'red/1'
-- token       the greatest that this node has stored
-- holder      as layout.lua spells it
-- holds:<id>  the hold count
-- young       '<id> <run id>,<run id>,...': the young nodes that the holder of that id had met before its round
-- renewal     '<id> <serial>': the last renewal by the holder of that id, so that a server counts each once
-- waiters     '<client> <deadline> waits;' for each client that the next release sends a `wake`
-- gone        '<id> <expiry> ended;' or '<id> <expiry> forced;' for each tombstone

local call = require('call')
local text = call.text

local Record = {}
Record.__index = Record

-- Room for about 32 clients. A release wakes those that asked last, and the others poll.
local WAITER_BYTES = 1700
-- Room for about 256 tombstones, which is two full batches.
local TOMBSTONE_BYTES = 16000

-- The format and these fields of a hash. Gives nil when the key holds something else.
function Record.read(key, format, ...)
  local head = redis.pcall('HMGET', key, 'format', ...)
  if head.err and not string.find(head.err, 'WRONGTYPE', 1, true) then
    error(head)
  end
  if head[1] == format or not head.err and redis.call('EXISTS', key) == 0 then
    return head
  end
end

-- Reads the record, without writing. Gives nil when the key holds something else.
function Record.open(key)
  local head = Record.read(key, layout.FORMAT, 'token', 'holder', 'waiters', 'gone', 'renewal')
  if not head then
    return nil
  end
  local self = { key = key, token = tonumber(head[2]) or 0, waiters = head[4], gone = head[5], renewal = head[6] }
  if head[3] then
    local id, deadline, token, since, kept_until, revision, phase, info = string.match(head[3], layout.HOLDER_PATTERN)
    self.stored = id
    if tonumber(deadline) > call.now() then
      self.holder = {
        id = id, deadline = tonumber(deadline), token = token, since = tonumber(since),
        kept_until = tonumber(kept_until), revision = revision, phase = phase, info = info,
      }
    end
  end
  return setmetatable(self, Record)
end

-- The live holder, if it is this id.
function Record:held_by(id)
  return self.holder and self.holder.id == id and self.holder or nil
end

-- The serial of this id's last renewal here, if it has had one. The field may be an earlier holder's.
function Record:last_renewal(id)
  local holder, serial = string.match(self.renewal or '', '^(%S+) (%d+)$')
  return holder == id and tonumber(serial) or nil
end

-- The young nodes that this holder had met. The field may be an earlier holder's.
function Record:young(id)
  local holder, run_ids = string.match(redis.call('HGET', self.key, 'young') or '', '^(%S+) (.*)$')
  return holder == id and run_ids or ''
end

function Record:hold_count()
  return redis.call('HGET', self.key, layout.HOLDS .. self.holder.id)
end

-- A full server refuses a script only if its first write can grow memory, so this one comes first.
function Record:allow_when_full()
  redis.call('HDEL', self.key, '')
end

-- Writes the holder and the last token, and those of the hold count, the young nodes and the serial that are given.
function Record:put_holder(holder, holds, young, serial)
  local details = layout.details(text(holder.since), text(holder.kept_until), holder.revision, holder.phase,
    holder.info)
  local value = layout.holder(holder.id, text(holder.deadline), holder.token, details)
  self.token = math.max(self.token, tonumber(holder.token))
  local fields = { 'format', layout.FORMAT, 'token', text(self.token), 'holder', value }
  local function add(field, content)
    table.insert(fields, field)
    table.insert(fields, content)
  end
  if holds then
    add(layout.HOLDS .. holder.id, holds)
  end
  if holds and young and young ~= '' then
    add('young', holder.id .. ' ' .. young)
  end
  if serial then
    add('renewal', holder.id .. ' ' .. serial)
  end
  redis.call('HSET', self.key, unpack(fields))
  if self.stored and self.stored ~= holder.id then
    redis.call('HDEL', self.key, layout.HOLDS .. self.stored)
  end
  self.holder, self.stored = holder, holder.id
end

function Record:remove_holder()
  redis.call('HDEL', self.key, 'holder', layout.HOLDS .. self.stored)
  self.holder, self.stored = nil, nil
end

-- Sets the expiry. The record outlasts its holder and its tombstones.
function Record:save()
  local needed = self.holder and self.holder.deadline or call.now()
  call.expire(self.key, layout.needed_until(needed, self.token), call.retention)
end

-- Why this id may not hold, if it may not: 'ended' or 'forced'.
function Record:tombstone(id)
  return self.gone and require('expiring_list').find(self.gone, id) or nil
end

-- Leaves a tombstone, which turns away a late request under this id. The first reason stands.
function Record:add_tombstone(id, reason)
  if not self:tombstone(id) then
    self.gone = require('expiring_list').put(self.gone, id, call.now() + call.retention, reason, TOMBSTONE_BYTES)
    redis.call('HSET', self.key, 'format', layout.FORMAT, 'gone', self.gone)
  end
end

function Record:add_waiter(client)
  local deadline = call.now() + call.waiter_timeout
  self.waiters = require('expiring_list').put(self.waiters, client, deadline, 'waits', WAITER_BYTES)
  redis.call('HSET', self.key, 'waiters', self.waiters)
end

-- Tells the waiting clients to ask again, and forgets them until they do.
function Record:wake()
  if self.waiters then
    redis.call('HDEL', self.key, 'waiters')
    for _, client in ipairs(require('expiring_list').names(self.waiters, WAITER_BYTES)) do
      require('inbox').send(self.key, client, 'wake ' .. self.key)
    end
  end
end

return Record
