-- Says who leads, and may ask for a hint at the next proclamation.
--
-- Keys     the lock's record, the watchers' record
-- client   the watcher's client, or '' to write nothing
-- info     '<pid> <host> <label>'
-- Replies  'leader <token> <serial> <ms held> <ms left> <pid> <host> <value>', 'vacant', 'conflict'

local call = require('call')

local function read(key, watchers_key, client, info)
  local record = require('record').open(key, 'exclusive')
  local watchers = record and require('signal').open(watchers_key, 'election/1')
  if not watchers then
    return 'conflict'
  end
  if client ~= '' then
    watchers:watch(client, info)
    watchers:save('-')
  end
  local id, token, serial, value = string.match(redis.call('HGET', key, 'leader') or '', '^(%S+) (%d+) (%d+) =(.*)$')
  local holder = id and record:live_holder(id, token)
  if not holder then
    return 'vacant'
  end
  local left, process = call.text(holder.deadline - call.now()), string.match(holder.info, '^%S+ %S*')
  local age = call.text(math.max(call.now() - holder.since, 0))
  return table.concat({ 'leader', token, serial, age, left, process, value }, ' ')
end

return call.each(read, 2, 2)
