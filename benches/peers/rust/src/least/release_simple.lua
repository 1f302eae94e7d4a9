-- Deletes each key that its claim still has. The arguments are those of take.lua.

local released = {}
for index, key in ipairs(KEYS) do
  released[index] = redis.call('GET', key) == ARGV[index] and redis.call('DEL', key) or 0
end
return released
