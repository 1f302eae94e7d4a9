-- Lists the live holders and waiters on one page of a record. Writes nothing.
--
-- Keys     the record
-- mode     any mode of the kind expected: a number for a semaphore
-- cursor   '' at first, then what the last page gave
-- Replies  'conflict', or an array of lines in no order, which may repeat those of other pages:
--          'next <cursor>', unless this is the last page
--          'permits <size>'
--          'holder <id> <mode> <hold count> <token> <ms held> <ms left> <info>'
--          'waiter <place> <mode> <ms waited> <info>'

local call = require('call')
local Record = require('record')
local text = call.text

local function status(key, mode, cursor)
  local record, now = Record.open(key, mode), call.now()
  if not record then
    return 'conflict'
  end
  local page, next_cursor = require('scan')(key, cursor)
  local lines, values = { next_cursor and 'next ' .. next_cursor }, {}
  lines[#lines + 1] = record.permits and 'permits ' .. text(record.permits)
  for index = 1, #page, 2 do
    values[page[index]] = page[index + 1]
  end

  local function get(field)
    values[field] = values[field] or redis.call('HGET', key, field)
    return values[field]
  end

  local upgradable = record.used > 0 and not record.permits and get('upgradable')

  local function add_holder(holder)
    if holder and holder.deadline > now then
      table.insert(lines, table.concat({
        'holder', holder.id, holder.id == upgradable and 'upgradable' or holder.mode, get(layout.HOLDS .. holder.id),
        record:present_token(holder), text(math.max(now - holder.since, 0)), text(holder.deadline - now), holder.info,
      }, ' '))
    end
  end

  for index = 1, #page, 2 do
    local kind, id, client = string.match(page[index], '^(%l+):((%x+).*)$')
    if kind == 'holder' then
      add_holder(Record.parse_holder(id, page[index + 1]))
    elseif kind == 'waiter' and tonumber(string.match(get(layout.HEARTBEAT .. client) or '0', '^%d+')) > now then
      local waiter = Record.parse_waiter(page[index + 1])
      table.insert(lines, table.concat({
        'waiter', text(waiter.place), waiter.mode, text(math.max(now - waiter.place / 1000, 0)), waiter.info,
      }, ' '))
    end
  end
  -- A lock that changes hands between pages could seem to have no holder.
  local newest = not next_cursor and cursor ~= '' and record.mode == 'exclusive' and get('newest')
  add_holder(newest and record:holder(newest))
  return lines
end

return call.each(status, 1, 2)
