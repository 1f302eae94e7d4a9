-- Removes expired holders, tombstones and heartbeats. That means reading the whole record, one page in each call.
--
-- A pass starts when the record's `expiry` or `purge` time comes, and finds their next values. The larger the record,
-- the longer the next pass is put off, so that passes take a small share of the server's time.

local call = require('call')
local Record = require('record')
local earlier = Record.earlier

local FIELDS_PER_MS = 20
local PURGE_GAP = 1000
-- A cursor means nothing after a failover, so a pass of several pages may have missed fields.
local RECHECK = 30000

local function clean(record, field, value, list_lost)
  local kind, id = string.match(field, '^(%l+):(.*)$')
  if kind == 'holder' or kind == 'client' or kind == 'gone' then
    local deadline = tonumber(string.match(value, '^%d+'))
    if deadline > call.now() then
      local due = kind == 'holder' and 'expiry' or 'purge'
      record[due] = earlier(record[due], deadline)
    elseif kind == 'holder' then
      record:remove_holder(Record.parse_holder(id, value))
    else
      redis.call('HDEL', record.key, field)
    end
  elseif kind == 'waiter' and list_lost then
    record.waiting = record.waiting - redis.call('HDEL', record.key, field)
  end
end

-- `list_lost` says that the queue's list was evicted or deleted: its waiters go too, and will queue again.
return function(record, list_lost)
  local now = call.now()
  local pass = record.cleanup or { started = now, fields = 0, cursor = '0' }
  local fields, cursor = require('scan')(record.key, pass.cursor)
  if cursor == pass.cursor and #fields == 0 then
    return
  end
  if not record.cleanup then
    record.cleanup, record.expiry, record.purge = pass, 0, 0
  end
  for index = 1, #fields, 2 do
    clean(record, fields[index], fields[index + 1], list_lost)
  end
  pass.fields = pass.fields + math.floor(#fields / 2)
  if cursor then
    pass.cursor = cursor
    return
  end
  if pass.cursor ~= '0' then
    redis.call('HDEL', record.key, 'cleanup')
    record.expiry = record.used > 0 and earlier(record.expiry, now + RECHECK) or 0
    record.purge = earlier(record.purge, now + RECHECK)
  elseif list_lost then
    -- The count is too high if a waiter's field was deleted by hand.
    record.waiting = 0
  end
  local soonest = pass.started + math.floor(pass.fields / FIELDS_PER_MS)
  record.expiry = record.expiry > 0 and math.max(record.expiry, soonest) or 0
  record.purge = record.purge > 0 and math.max(record.purge, soonest + PURGE_GAP) or 0
  record.cleanup = nil
end
