-- What the fast path and the general code must agree on. docs/protocol.md describes the fields. The linker writes each
-- value in place of its name.

local layout = {}

layout.FORMAT = 'red/1'
layout.HOLDS = 'holds:'
-- The field `holder` is the id, deadline, token, time of the grant, end of the minimum hold, revision and phase. Then
-- comes the info, which is appended, since a format would end it at a NUL.
layout.HOLDER_FORMAT = '%s %.0f %s %.0f %s %s %s '
layout.HOLDER_PATTERN = '^(%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%l+) (.*)$'
-- The id and the deadline of a holder that has no minimum hold.
layout.PLAIN_HOLDER_PATTERN = '^([^ ]+) (%d+) %d+ %d+ 0 '
-- How far from the node's clock a proposed token may be, in microseconds. Every client must agree on it.
layout.TOLERANCE = 1000000


return layout
