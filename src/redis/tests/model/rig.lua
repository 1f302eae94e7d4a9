-- Runs a script at a chosen time, on the real server, and also gives what it published.
--
-- ARGV    the script's own, then the time in microseconds
-- Reply   the script's reply, and its messages as '<channel> <text>'
--
-- The chosen times lie far ahead, so the server expires nothing itself. The hash 'expiries' says when it would.

local server, micros, messages = redis, tonumber(table.remove(ARGV)), {}

local function intercept(run)
  return function(command, ...)
    local key, argument = ...
    if command == 'TIME' then
      return { string.format('%.0f', math.floor(micros / 1000000)), string.format('%.0f', micros % 1000000) }
    elseif command == 'PUBLISH' then
      table.insert(messages, key .. ' ' .. argument)
    elseif command == 'PEXPIRE' or command == 'PEXPIREAT' then
      local time = string.format('%.0f', argument + (command == 'PEXPIRE' and math.floor(micros / 1000) or 0))
      server.call('HSET', 'expiries', key, time)
      return run('PEXPIREAT', key, time)
    end
    return run(command, ...)
  end
end

-- The script's text replaces the call below, and so sees this table in place of the server's.
-- luacheck: read globals SCRIPT, ignore 211/redis
local redis = { call = intercept(server.call), pcall = intercept(server.pcall), sha1hex = server.sha1hex }

local function script()
  SCRIPT()
end

return { script(), messages }
