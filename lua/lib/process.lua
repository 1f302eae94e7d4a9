-- Which process this server is: its run id and its uptime in seconds, each '' where INFO does not tell.
-- The uptime follows the wall clock, and is negative after a step back.

local info = redis.pcall('INFO', 'server')

local function field(name)
  local _, last = string.find(type(info) == 'string' and info or '', name, 1, true)
  return last and string.match(info, '^%S*', last + 1) or ''
end

return { run_id = field('\nrun_id:'), uptime = field('\nuptime_in_seconds:') }
