-- Frees a lock in another library's format by force, and tells the holder if it is a client of ours.
--
-- Keys             the lock, its notes
-- format, channel  as for release
-- request          an id under which this runs once, since another library may use one mark for many holds
-- digest           the holder, as status gave it
-- inboxes          what comes before the client in the name of an inbox
-- Replies          'forced' (by this call or an earlier one), 'absent'

local call = require('call')
local Notes = require('notes')

local function evict(key, notes, format, channel, request, digest, inboxes)
  if Notes.has(notes, 'gone', request) then
    return Notes.has(notes, 'forced', request) and 'forced' or 'absent'
  end
  local lock = require(format)
  local holder = lock.read(key, notes)
  Notes.add(notes, 'gone', request)
  if not holder.mark or redis.sha1hex(holder.mark) ~= digest then
    return 'absent'
  end
  Notes.add(notes, 'forced', request)
  local id, client = string.match(holder.mark, '^((%x+)%-%d+) ')
  if id then
    Notes.add(notes, 'gone', id)
    Notes.add(notes, 'forced', id)
    redis.pcall('PUBLISH', inboxes .. client, 'revoked ' .. id)
  end
  lock.free(key, notes, holder, channel)
  return 'forced'
end

return call.each(evict, 2, 5)
