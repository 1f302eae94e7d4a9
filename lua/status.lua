-- Lists the live holders and waiters. Writes nothing.
--
-- Keys     the record
-- mode     any mode of the kind expected: a number for a semaphore
-- Replies  'conflict', or an array of lines in no order:
--          'permits <size>'
--          'holder <id> <mode> <hold count> <token> <ms held> <ms left> <info>'
--          'waiter <place> <mode> <ms waited> <info>'

local call = require('call')
local Record = require('record')
local text = call.text

local function status(key, mode)
  local record, now = Record.open(key, mode), call.now()
  if not record then
    return 'conflict'
  end
  local flat, fields = redis.call('HGETALL', key), {}
  for index = 1, #flat, 2 do
    fields[flat[index]] = flat[index + 1]
  end
  local lines = { record.permits and 'permits ' .. text(record.permits) }
  for field, value in pairs(fields) do
    local kind, id, client = string.match(field, '^(%l+):((%x+).*)$')
    if kind == 'holder' then
      local holder = Record.parse_holder(id, value)
      if holder.deadline > now then
        table.insert(lines, table.concat({
          'holder', id, holder.mode, fields['holds:' .. id], holder.token, text(math.max(now - holder.since, 0)),
          text(holder.deadline - now), holder.info,
        }, ' '))
      end
    elseif kind == 'waiter' and tonumber(string.match(fields['client:' .. client] or '0', '^%d+')) > now then
      local waiter = Record.parse_waiter(value)
      table.insert(lines, table.concat({
        'waiter', text(waiter.place), waiter.mode, text(math.max(now - waiter.place / 1000, 0)), waiter.info,
      }, ' '))
    end
  end
  return lines
end

return call.each(status, 1, 1)
