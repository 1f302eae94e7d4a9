-- Says what a key is, for a listing. Writes nothing.
--
-- Keys     the record
-- cursor   '' at first, then what the last page gave
-- Replies  an array of lines. The first is 'lock', 'election', 'semaphore', 'pinned' (a semaphore), 'red',
--          'rate <permits available>', 'latch <count or ->', or 'other' for a key that is foreign or plainly idle.
--          After a latch comes a page of its waiting clients, each as
--          'waiter <client> <ms waited> <info>', and 'next <cursor>' unless that page is the last

local call = require('call')
local text = call.text

local function describe_latch(key, cursor)
  local latch, now = require('latch').open(key), call.now()
  local fields, next_cursor = require('scan')(key, cursor)
  local lines = { 'latch ' .. (latch.count and text(latch.count) or '-'), next_cursor and 'next ' .. next_cursor }
  for index = 1, #fields, 2 do
    local client = string.match(fields[index], '^watch:(.*)$')
    local deadline, since, info = string.match(client and fields[index + 1] or '', '^(%d+) (%d+) (.*)$')
    if deadline and tonumber(deadline) > now then
      table.insert(lines, 'waiter ' .. client .. ' ' .. text(math.max(now - since, 0)) .. ' ' .. info)
    end
  end
  return lines
end

local function describe(key, cursor)
  local head = redis.pcall('HMGET', key, 'format', 'state', 'holder', 'leader', 'pinned')
  if head.err and not string.find(head.err, 'WRONGTYPE', 1, true) then
    error(head)
  end
  local format, state, holder = head[1], head[2], head[3]
  if format == 'latch/1' then
    return describe_latch(key, cursor)
  end
  if format == 'rate/1' or format == 'rate/2' then
    return { 'rate ' .. text(require('bucket').open(key):available()) }
  end
  return {
    (format == 'lock/1' and state and (head[4] and 'election' or 'lock'))
      or (format == 'semaphore/1' and (head[5] and 'pinned' or state and 'semaphore'))
      or (format == 'red/1' and holder and 'red') or 'other',
  }
end

return call.each(describe, 1, 1)
