-- Membership of the fleet.

-- Publishes the newest worker's policy, and the slots of those that take jobs.
local function refresh(sandbox)
  local key, newest, workers, slots = P .. 'sandbox:' .. sandbox, nil, 0, 0
  for _, offer in pairs(offers(sandbox)) do
    workers, slots = workers + 1, slots + offer.slots
    if not newest or offer.since > newest.since then newest = offer end
  end
  call('HSET', key, 'v', FORMAT, 'workers', workers, 'slots', slots)
  if not newest then return call('PEXPIRE', key, BATCH_TTL) end
  call('HSET', key, 'policy', newest.policy, 'scope', newest.scope, 'timeout', newest.timeout, 'revision', newest.revision)
  call('PERSIST', key)
end

local function unlist_if_unused(sandbox)
  if call('EXISTS', P .. 'waiting:' .. sandbox, P .. 'offers:' .. sandbox) > 0 then return end
  call('SREM', P .. 'sandboxes', sandbox)
  for _, priority in ipairs(PRIORITIES) do call('SREM', 'asynq:queues', queue_name(sandbox, priority)) end
end

-- Hands on all that a worker holds, and deletes its keys.
local function remove_worker(worker, why, blamed)
  local key = P .. 'worker:' .. worker
  call('ZREM', P .. 'workers', worker)
  local served = cjson.decode(call('HGET', key, 'sandboxes') or '[]')
  for _, sandbox in ipairs(served) do
    call('HDEL', P .. 'offers:' .. sandbox, worker)
    call('SREM', P .. 'idle:' .. sandbox, worker)
    for _, lane in ipairs(call('SMEMBERS', owned_key(worker, sandbox))) do disown(lane) end
    refresh(sandbox)
  end
  for _, ref in ipairs(call('HKEYS', P .. 'held:' .. worker)) do
    local job = load(ref)
    if job and job.state == 'running' then recover(job, why, blamed) end
  end
  for _, priority in ipairs(PRIORITIES) do
    local queue = queue_name('@' .. worker, priority)
    for _, ref in ipairs(call('LRANGE', asynq(queue, 'pending'), 0, -1)) do
      call('DEL', asynq(queue, 't:' .. ref))
      local job = load(ref)
      if job and job.state == 'queued' then dispatch(job, true) end
    end
    call('DEL', asynq(queue, 'pending'), asynq(queue, 'active'))
    call('SREM', 'asynq:queues', queue)
  end
  for _, sandbox in ipairs(served) do unlist_if_unused(sandbox) end
  call('DEL', key, P .. 'held:' .. worker)
  call('ZADD', P .. 'gone', math.floor(now), worker)
  call('ZREMRANGEBYRANK', P .. 'gone', 0, -1001)
  call('PEXPIRE', P .. 'gone', BATCH_TTL)
end

-- Workers and waiting producers call this every interval. A gap in their calls
-- means that Redis was away, and that nobody could have kept their place.
local function sweep(interval)
  local f = call('HMGET', STATE, 'pulse', 'steady_since')
  local gap, steady_since = math.abs(now - (tonumber(f[1]) or 0)), tonumber(f[2]) or now
  if gap < interval / 2 then return end
  if gap > 2.5 * interval then steady_since = now end
  call('HSET', STATE, 'pulse', now, 'steady_since', steady_since)

  for _, worker in ipairs(call('ZRANGEBYSCORE', P .. 'workers', '-inf', now)) do
    if now - steady_since >= (tonumber(call('HGET', P .. 'worker:' .. worker, 'liveness')) or 0) then
      remove_worker(worker, 'worker ' .. worker .. ' stopped answering', true)
    end
  end
  -- asynq lists a killed server for ever, unless its inspector is used.
  call('ZREMRANGEBYSCORE', 'asynq:servers', '-inf', time[1] - 60)
  call('ZREMRANGEBYSCORE', 'asynq:workers', '-inf', time[1] - 60)

  for _, sandbox in ipairs(call('SMEMBERS', P .. 'sandboxes')) do
    local waiting = P .. 'waiting:' .. sandbox
    for _, ref in ipairs(call('ZRANGEBYSCORE', waiting, '-inf', now, 'LIMIT', 0, CHUNK)) do
      local job = load(ref)
      if not (job and expire_if_due(job)) then call('ZREM', waiting, ref) end
    end
    unlist_if_unused(sandbox)
  end
  for _, batch in ipairs(call('ZRANGEBYSCORE', P .. 'batches', '-inf', now, 'LIMIT', 0, CHUNK)) do drop_batch(batch) end
  for _, batch in ipairs(call('SMEMBERS', P .. 'batches:open')) do top_up(batch) end
end
