-- Compares a master with its marker, starts a pause if it may have forgotten holds, and writes the marker.
-- The clients keep the pause: no lock script reads it. The marker is a hash of the format 'master/1':
--
-- created                      in microseconds. It tells this marker from one that was lost
-- generation                   in microseconds. It rises with every sign of loss
-- run_id, replid, epoch, node  the server that last wrote it
-- written, serial              the time of the last check, and a count of checks
-- paused_until, cause          the last pause: 'failover', 'restart', 'data-loss' or 'clock-step'
-- stepped                      when a clock step was last reported
-- replicas, short_since        how many the master should have, and since when fewer are online
--
-- Keys       the marker
-- lease      the client's default lease, in ms
-- trust      how long a hold that the replicas lack is trusted, in ms
-- cache      how long a name may go on leading to the old master, in ms; '0' where there is no name
-- epoch      Sentinel's, or '0'
-- node       a Cluster's id for this node, or '-'
-- named      '1' if the sentinels, the Cluster or DNS have just named this master...
-- confirmed  ...and '1' if so many of them have that no other master can still be named
-- stepped    '1' if the server's clock has stepped forward since the client's last check
-- last       what the client remembers of this shard, or '':
--            '<1 if of this key, else 0> <created> <run id> <written> <serial> <paused until> <cause> <replicas>'
-- Replies    'checked <created> <generation> <run id> <written> <serial> <paused until> <cause> <replicas> <offset>
--            <the least offset of a replica, or - if one is missing>', 'unconfirmed', 'conflict'

local call = require('call')
local text = call.text

local FORMAT = 'master/1'
local MINUTE = 60000
local HOUR = 60 * MINUTE
-- How long a missing replica is still expected. Until then it may have been promoted.
local REPLICA_PATIENCE = 10 * MINUTE

local TEXTS = { 'run_id', 'replid', 'node', 'cause' }
local NUMBERS = {
  'created', 'generation', 'epoch', 'written', 'serial', 'paused_until', 'stepped', 'replicas', 'short_since',
}

-- Gives nil where INFO is refused, or does not tell processes apart.
local function read_process(now)
  local server, replication = require('process'), redis.pcall('INFO', 'replication')
  local uptime = tonumber(server.uptime)
  if server.run_id == '' or not uptime or type(replication) ~= 'string' then
    return nil
  end
  local process = {
    run_id = server.run_id,
    -- Rounded up.
    started = (math.floor(now / 1000) - math.max(uptime, 0) + 1) * 1000,
    replid = string.match(replication, 'master_replid:(%x+)') or '-',
    former_replid = string.match(replication, 'master_replid2:(%x+)') or '0',
    offset = string.match(replication, 'master_repl_offset:(%d+)') or '0',
    online = 0,
  }
  process.was_promoted = string.find(process.former_replid, '[^0]') ~= nil
  for offset in string.gmatch(replication, 'state=online,offset=(%d+)') do
    process.online = process.online + 1
    process.least_offset = math.min(process.least_offset or math.huge, tonumber(offset))
  end
  return process
end

-- Gives nil if there is none, and false if the key holds something else.
local function read_marker(key)
  if redis.call('EXISTS', key) == 0 then
    return nil
  end
  local format = redis.pcall('HGET', key, 'format')
  if type(format) == 'table' and not string.find(format.err, 'WRONGTYPE', 1, true) then
    error(format)
  end
  if format ~= FORMAT then
    return false
  end
  local marker = {}
  for index, value in ipairs(redis.call('HMGET', key, unpack(TEXTS))) do
    marker[TEXTS[index]] = value or '-'
  end
  for index, value in ipairs(redis.call('HMGET', key, unpack(NUMBERS))) do
    marker[NUMBERS[index]] = tonumber(value) or 0
  end
  return marker
end

local function read_memory(last)
  local same_key, created, run_id, written, serial, paused_until, cause, replicas =
    string.match(last, '^(%d) (%d+) (%S+) (%d+) (%d+) (%d+) (%S+) (%d+)$')
  return same_key and {
    is_same_key = same_key == '1', created = tonumber(created), run_id = run_id, written = tonumber(written),
    serial = tonumber(serial), paused_until = tonumber(paused_until), cause = cause, replicas = tonumber(replicas),
  }
end

local function pause(marker, time, cause)
  if time > marker.paused_until and time > call.now() then
    marker.paused_until, marker.cause, marker.is_new_generation = time, cause, true
  end
end

-- What only the client's memory can show: a marker that has gone, or is older than it was.
local function compare_with_memory(marker, last, process, lease, cache)
  local is_other_process = process and last.run_id ~= '-' and last.run_id ~= process.run_id
  local has_restarted = is_other_process and process.started > last.written
  local is_lost = last.is_same_key and last.created ~= marker.created
  if has_restarted and (is_lost or not last.is_same_key or marker.run_id ~= process.run_id) then
    pause(marker, process.started + lease, 'restart')
  end
  if is_lost or not last.is_same_key then
    pause(marker, last.paused_until, last.cause)
    marker.replicas = math.max(marker.replicas, last.replicas)
  end
  -- A replica that was promoted before the marker reached it has lost only what any failover loses.
  local never_had_it = is_other_process and process.was_promoted and process.started <= last.created / 1000 + 1000
  if is_lost and not has_restarted and not never_had_it then
    pause(marker, math.floor(marker.created / 1000) + lease + (is_other_process and 2 * cache or 0), 'data-loss')
  end
  if not process and last.is_same_key and not is_lost and marker.serial < last.serial then
    pause(marker, call.now() + lease, 'data-loss')
  end
end

local function count_replicas(marker, process, has_changed, is_named)
  local now = call.now()
  marker.replicas = math.max(marker.replicas, process.online)
  if process.online == marker.replicas then
    marker.short_since = 0
  elseif marker.short_since == 0 or has_changed or marker.written < now - MINUTE then
    marker.short_since = now
  elseif is_named and marker.short_since < now - REPLICA_PATIENCE then
    marker.replicas, marker.short_since = process.online, 0
  end
end

local function save(key, marker)
  local fields = { 'format', FORMAT }
  for _, name in ipairs(TEXTS) do
    fields[#fields + 1] = name
    fields[#fields + 1] = marker[name]
  end
  for _, name in ipairs(NUMBERS) do
    fields[#fields + 1] = name
    fields[#fields + 1] = text(marker[name])
  end
  -- A full server refuses a script only if its first write can grow memory, and holders must go on renewing.
  redis.call('HDEL', key, '')
  redis.call('HSET', key, unpack(fields))
end

local function check(key, lease, trust, cache, epoch, node, named, confirmed, stepped, last)
  local now, micros = call.now()
  local process, marker = read_process(now), read_marker(key)
  if marker == false then
    return 'conflict'
  end
  epoch, last = tonumber(epoch), read_memory(last)
  -- One that had lain for an hour before this process started is from another deployment's backup.
  if not marker or (process and marker.run_id ~= process.run_id and marker.written < process.started - HOUR) then
    marker = {
      run_id = process and process.run_id or '-', replid = '-', node = node, cause = '-', created = micros,
      generation = micros, epoch = epoch, written = now, serial = 0, paused_until = 0, stepped = 0, replicas = 0,
      short_since = 0,
    }
  end
  if now < marker.written then
    -- A clock that is behind the last writer's must not stretch the pause.
    marker.paused_until = math.max(marker.paused_until - (marker.written - now), 0)
  end

  local is_other_process = process and marker.run_id ~= '-' and marker.run_id ~= process.run_id
  local has_changed = is_other_process or (process and process.was_promoted and marker.replid ~= process.replid)
    or (epoch ~= 0 and epoch ~= marker.epoch)
  if has_changed then
    -- The pause counts from when the old master can no longer be named.
    if confirmed ~= '1' then
      return 'unconfirmed'
    end
    pause(marker, now + trust + cache, 'failover')
    marker.is_new_generation = true
  end
  -- A marker that came with a Cluster's slot says nothing of this node's data.
  if is_other_process and process.started > marker.written
    and (marker.node == node or marker.replid == process.former_replid) then
    pause(marker, process.started + lease, 'restart')
  end
  if last then
    compare_with_memory(marker, last, process, lease, cache)
    -- Every client sees the step, and only the first to report it starts the pause.
    if stepped == '1' and marker.stepped < last.written then
      pause(marker, now + lease, 'clock-step')
      marker.stepped = now
    end
  end

  if process then
    count_replicas(marker, process, has_changed, named == '1')
    marker.run_id, marker.replid, marker.node = process.run_id, process.replid, node
  end
  if marker.is_new_generation then
    marker.generation = math.max(micros, marker.generation + 1)
  end
  marker.epoch = epoch ~= 0 and epoch or marker.epoch
  marker.written, marker.serial = now, marker.serial + 1
  save(key, marker)
  local least_offset = process and process.online >= marker.replicas and process.least_offset
  return table.concat({
    'checked', text(marker.created), text(marker.generation), process and process.run_id or '-', text(now),
    text(marker.serial), text(marker.paused_until), marker.cause, text(marker.replicas),
    process and process.offset or '0', least_offset and text(least_offset) or '-',
  }, ' ')
end

return call.each(check, 1, 9)
