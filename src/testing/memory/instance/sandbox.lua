-- What a script can see of Lua and of Redis, as in Redis 7.
--
-- Arguments  sha1hex(text), and script_line(), which gives the line that the script has reached
-- Returns    the scripts' environment, and a function that runs one of them

local sha1hex, script_line = ...
local command

local function is_error(value)
  return type(value) == 'table' and value.err
end

local function plain_errors(ok, ...)
  local text = not ok and is_error((...))
  if text then
    return false, text
  end
  return ok, ...
end

-- The same calls must give the same replies.
rawset(math, 'random', nil)

local globals = {
  assert = assert, error = error, getmetatable = getmetatable, ipairs = ipairs, math = math, next = next,
  pairs = pairs, rawequal = rawequal, rawget = rawget, select = select, setmetatable = setmetatable,
  string = string, table = table, tonumber = tonumber, tostring = tostring, type = type, unpack = unpack,
  pcall = function(...)
    return plain_errors(pcall(...))
  end,
  redis = {
    sha1hex = sha1hex,
    pcall = function(...)
      return command(...)
    end,
    call = function(...)
      local reply = command(...)
      if is_error(reply) then
        error(reply)
      end
      return reply
    end,
  },
}

setmetatable(globals, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
  end,
})

local environment = setmetatable({}, {
  __index = globals,
  __newindex = function()
    error('Attempt to modify a readonly table', 2)
  end,
})

local function describe(cause)
  return { text = is_error(cause) or 'ERR ' .. tostring(cause), line = script_line() }
end

return environment, function(script, digest, keys, arguments, run_command)
  globals.KEYS, globals.ARGV, command = keys, arguments, run_command
  local ok, result = xpcall(script, describe)
  if ok then
    return result
  end
  return { err = result.text .. ' script: ' .. digest .. ', on @user_script:' .. result.line .. '.' }
end
