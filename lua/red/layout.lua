-- What the fast path and the general code must agree on. record.lua describes the fields. The linker writes each
-- value in place of its name.

local layout = {}

layout.FORMAT = 'red/1'
layout.HOLDS = 'holds:'
-- The field `holder`. `since` is the time of the grant, and `kept_until` the end of the minimum hold.
layout.holder = function(id, deadline, token, since, kept_until, revision, phase, info)
  return id .. ' ' .. deadline .. ' ' .. token .. ' ' .. since .. ' ' .. kept_until .. ' ' .. revision .. ' '
    .. phase .. ' ' .. info
end
layout.HOLDER_PATTERN = '^(%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%l+) (.*)$'
-- From the end of its id, the deadline of a holder that has no minimum hold.
layout.PLAIN_HOLDER_PATTERN = '^ (%d+) %d+ %d+ 0 '
-- How far from the node's clock a proposed token may be, in microseconds. Every client must agree on it.
layout.TOLERANCE = 1000000

return layout
