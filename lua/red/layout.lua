-- What the fast path and the general code must agree on. record.lua describes the fields. The linker writes each
-- value in place of its name.

local layout = {}

layout.FORMAT = 'red/1'
layout.HOLDS = 'holds:'
-- The field `holder`. `since` is the time of the grant, and `kept_until` the end of the minimum hold.
layout.holder = function(id, deadline, token, details) return id .. ' ' .. deadline .. ' ' .. token .. details end
layout.details = function(since, kept_until, revision, phase, info)
  return ' ' .. since .. ' ' .. kept_until .. ' ' .. revision .. ' ' .. phase .. ' ' .. info
end
layout.HOLDER_PATTERN = '^(%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%l+) (.*)$'
-- How far from the node's clock a proposed token may be, in microseconds. Every client must agree on it.
layout.TOLERANCE = 1000000
-- A record stays until `time`, and until the node's clock is so far past its token that no vote can fall below that.
layout.needed_until = function(time, token)
  local passed = (token + layout.TOLERANCE) / 1000
  return time >= passed and time or math.ceil(passed)
end

return layout
