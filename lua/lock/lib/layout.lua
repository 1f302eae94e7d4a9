-- How the fields of a lock's record are spelled. record.lua says what they mean.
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

layout.client_of = function(id) return string.sub(id, 1, string.find(id, '-', 1, true) - 1) end

-- `since` is the time of the grant. Joining costs a third of what `string.format` does.
layout.holder = function(deadline, mode, token, since, min_hold, revision, phase, info)
  return deadline .. ' ' .. mode .. ' ' .. token .. ' ' .. since .. ' ' .. min_hold .. ' ' .. revision .. ' '
    .. phase .. ' ' .. info
end
layout.HOLDER_PATTERN = '^(%d+) (%S+) (%d+) (%d+) (%d+) (%d+) (%l+) (.*)$'
-- The deadline, the token and the revision of a holder that has no minimum hold.
layout.PLAIN_HOLDER_PATTERN = '^(%d+) %l+ (%d+) %d+ 0 (%d+)'

-- An upgradable reader waits as a writer whose place has a leading zero.
layout.waiter = function(place, mode, info) return place .. ' ' .. mode .. ' ' .. info end
layout.WAITER_PATTERN = '^(0?)(%d+) (%S+) (.*)$'

layout.heartbeat = function(deadline, stamp) return deadline .. ' ' .. stamp end
layout.HEARTBEAT_PATTERN = '^(%d+) (%d+)$'
layout.NO_HEARTBEAT = '0 0'

-- `first` and `last` are places, and `expiry` and `purge` the times at which the next of each is due.
layout.state = function(mode, used, waiting, first, last, expiry, purge, last_deadline)
  return mode .. ' ' .. used .. ' ' .. waiting .. ' ' .. first .. ' ' .. last .. ' ' .. expiry .. ' ' .. purge .. ' '
    .. last_deadline
end
layout.STATE_PATTERN = '^(%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$'

return layout
