-- Lists the clients on one page of a record of local waiters. Writes nothing.
--
-- Keys     the record of local waiters
-- cursor   '' at first, then what the last page gave
-- Replies  an array of lines, which may repeat those of other pages: 'waiter <client> <count as reported>', and
--          'next <cursor>' unless this is the last page

local call = require('call')

local function read(key, cursor)
  if redis.pcall('HGET', key, 'format') ~= 'waiting/1' then
    return {}
  end
  local fields, next_cursor = require('scan')(key, cursor)
  local lines = { next_cursor and 'next ' .. next_cursor }
  for index = 1, #fields, 2 do
    local client = string.match(fields[index], '^client:(.*)$')
    local deadline, count = require('signal').parse(fields[index + 1])
    if client and deadline > call.now() then
      lines[#lines + 1] = 'waiter ' .. client .. ' ' .. count
    end
  end
  return lines
end

return call.each(read, 1, 1)
