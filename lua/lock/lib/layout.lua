-- How the fields of a lock's record are spelled. docs/protocol.md says what they mean.
--
-- The general code and the fast paths both take their text from here. The linker writes each value in place of its
-- name, so sharing costs a call nothing.

local layout = {}

layout.LOCK = 'lock/1'
layout.SEMAPHORE = 'semaphore/1'

-- Each of these is followed by a claim's id, or for a heartbeat by a client's.
layout.HOLDS = 'holds:'
layout.HOLDER = 'holder:'
layout.WAITER = 'waiter:'
layout.HEARTBEAT = 'client:'
layout.TOMBSTONE = 'gone:'

-- Deadline, mode, token, time of the grant, minimum hold, revision and phase. The info is appended, since a format
-- would end it at a NUL.
layout.HOLDER_FORMAT = '%s %s %s %s %s %s %s '
layout.HOLDER_PATTERN = '^(%d+) (%S+) (%d+) (%d+) (%d+) (%d+) (%l+) (.*)$'
-- Of a holder with no minimum hold: its deadline, all that follows that, its token and its revision.
layout.PLAIN_HOLDER_PATTERN = '^(%d+)( %l+ (%d+) %d+ 0 (%d+) .*)$'

-- Place and mode, and then the info. An upgradable reader waits as a writer whose place has a leading zero.
layout.WAITER_FORMAT = '%s %s '
layout.WAITER_PATTERN = '^(0?)(%d+) (%S+) (.*)$'

-- Deadline and stamp.
layout.HEARTBEAT_FORMAT = '%s %s'
layout.HEARTBEAT_PATTERN = '^(%d+) (%d+)$'
layout.NO_HEARTBEAT = '0 0'

-- Mode, used, waiting, first place, last place, next expiry, next purge and last deadline.
layout.STATE_FORMAT = '%s %s %s %s %s %s %s %s'
layout.STATE_PATTERN = '^(%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$'

return layout
