-- Says whose record a key is, for the message of a conflict. Writes nothing.
--
-- Keys     the record
-- Replies  'format <its format, or - for other data>'

local function read_format(key)
  return 'format ' .. require('format')(key)
end

return require('call').each(read_format, 1, 0)
