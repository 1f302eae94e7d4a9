-- Sets each key if it is free, unless the claim has been given up. The arguments are those of take.lua.

local taken = {}
for index, key in ipairs(KEYS) do
  local is_wanted = redis.call('EXISTS', key .. ':gone') == 0
  taken[index] = is_wanted and redis.call('SET', key, ARGV[index], 'NX', 'PX', '30000') and 1 or 0
end
return taken
