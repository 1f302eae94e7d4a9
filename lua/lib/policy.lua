-- Which keys this server may evict: 'noeviction' for none, 'volatile' for those that have a TTL, or 'allkeys'.

local function info(section)
  local reply = redis.pcall('INFO', section)
  return type(reply) == 'string' and reply or ''
end

local memory = info('memory')
local _, name_end = string.find(memory, '\nmaxmemory_policy:', 1, true)
local family = name_end and string.match(memory, '^%l+', name_end + 1)
if family == 'noeviction' or string.find(memory, '\nmaxmemory:0\r', 1, true)
  or (not family and string.find(info('server'), 'kvrocks_version', 1, true)) then
  return 'noeviction'
end
-- One that cannot be read is taken for what the managed services start with.
return family == 'allkeys' and family or 'volatile'
