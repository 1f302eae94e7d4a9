-- The usual acquire and release, at half the cost of record.lua: nobody else holds or waits, and there is no minimum
-- hold. Each takes the arguments that a run of operations shares, and gives a function of the key and the first two.
-- In any other case, one or the other gives nil and writes nothing.

local call = require('call')
local text, expire, retention = call.text, call.expire, call.retention
local command, try = redis.call, redis.pcall
local holder_of, needed_until = layout.holder, layout.needed_until

local function acquire(lease, min_hold, _, young, info)
  if min_hold ~= '0' or call.policy == 'allkeys' then
    return nil
  end
  local now, micros = call.now()
  local deadline = now + lease
  local held_until, details = text(deadline), layout.details(text(now), '0', '0', 'held', info)
  return function(key, id, proposal)
    local head = try('HMGET', key, 'format', 'token', 'holder', 'gone')
    local is_new, gone, wanted = head[1] ~= layout.FORMAT, head[4], proposal + 0
    if head[3] or (gone and string.find(gone, id, 1, true)) or (is_new and command('EXISTS', key) == 1)
      or wanted < micros - layout.TOLERANCE or wanted > micros + layout.TOLERANCE or wanted <= (head[2] or 0) + 0 then
      return nil
    end
    local holder = holder_of(id, held_until, proposal, details)
    if young ~= '' then
      command('HSET', key, 'format', layout.FORMAT, 'token', proposal, 'holder', holder, layout.HOLDS .. id, '1',
        'young', id .. ' ' .. young)
    elseif is_new then
      command('HSET', key, 'format', layout.FORMAT, 'token', proposal, 'holder', holder, layout.HOLDS .. id, '1')
    else
      command('HSET', key, 'token', proposal, 'holder', holder, layout.HOLDS .. id, '1')
    end
    expire(key, needed_until(deadline, wanted), retention)
    return 'granted'
  end
end

-- Only the holder has a hold count. If its time has run out, this node has still voted for nobody else.
local function release(doubt)
  local now = call.now()
  return doubt == '0' and function(key, id, min_hold_kept)
    local holds = layout.HOLDS .. id
    local head = try('HMGET', key, holds, 'token', 'waiters')
    if not head[1] or head[3] or min_hold_kept ~= 'cancel' then
      return nil
    end
    command('HDEL', key, 'holder', holds)
    expire(key, needed_until(now, head[2]), retention)
    return 'released'
  end
end

return { acquire = acquire, release = release }
