-- The format of the record at `key`, or '-' if that holds other data.

return function(key)
  local format = redis.pcall('HGET', key, 'format')
  return type(format) == 'string' and string.match(format, '^%l+/%d+$') or '-'
end
