-- Reads hashes a page at a time, within a limit that all the operations of a call share.

local text = require('call').text

local PAGE_FIELDS = 400
local SMALL_FIELDS = 32

-- One page, and room for the small records in the same batch.
local fields_left = 2 * PAGE_FIELDS - SMALL_FIELDS

local function read(key, cursor, count)
  if count > fields_left then
    return {}, cursor
  end
  local page = redis.pcall('HSCAN', key, cursor, 'COUNT', text(count))
  if page.err then
    -- An ACL that lacks HSCAN, or a cursor from another server.
    page = { '0', redis.call('HGETALL', key) }
  end
  fields_left = fields_left - #page[2] / 2
  return page[2], page[1] ~= '0' and page[1] or nil
end

-- Gives fields and values in turn, and the cursor to go on from unless that was the end. The first cursor is '0'.
-- With '' a small hash comes whole, and for any other the caller is told to start from '0'.
return function(key, cursor)
  if cursor ~= '' then
    return read(key, cursor, PAGE_FIELDS)
  end
  local fields, more = read(key, '0', SMALL_FIELDS)
  return more and {} or fields, more and '0'
end
