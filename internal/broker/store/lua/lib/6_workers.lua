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
  if call('EXISTS', P .. 'waiting:' .. sandbox, P .. 'offers:' .. sandbox) == 0 then call('SREM', P .. 'sandboxes', sandbox) end
end

local function hand_on_queued(ref, worker)
  local job = load(ref)
  if not job or job.state ~= 'queued' or job.queue ~= queue_name('@' .. worker, job.priority) then return end
  leave_line(job)
  local scope = job.scope_key and call('HMGET', P .. 'scope:' .. job.scope_key, 'owner', 'away') or {}
  if scope[1] == worker and not scope[2] then disown(job.scope_key) end
  dispatch(job, true)
end

-- Requeues the jobs in the own queue of a worker that has gone.
local function hand_on_line(line)
  for _, key in ipairs({line.outbox, line.backlog}) do
    for _, ref in ipairs(call('ZRANGE', key, 0, -1)) do hand_on_queued(ref, line.worker) end
    call('DEL', key)
  end
end

-- Detaches a scope from a worker that has gone. If its container outlives the worker, the scope is
-- "away" until another worker resumes it or its grace period ends. Otherwise it is lost.
local function leave_scope(scope_key, owned)
  local key = P .. 'scope:' .. scope_key
  local grace = tonumber(call('HGET', key, 'grace')) or 0
  if grace == 0 then
    note_worker_lost(scope_key)
    return disown(scope_key)
  end
  call('SREM', owned, scope_key)
  call('HSET', key, 'away', 1)
  -- Two seconds after the container exits, so that its services and networks can be reaped at once.
  call('ZADD', P .. 'away', now + grace + 2000, scope_key)
end

-- Hands on all that a worker holds, and deletes its keys.
local function remove_worker(worker, why, blamed)
  local key = P .. 'worker:' .. worker
  call('ZREM', P .. 'workers', worker)
  local served = cjson.decode(call('HGET', key, 'sandboxes') or '[]')
  for _, sandbox in ipairs(served) do
    call('HDEL', P .. 'offers:' .. sandbox, worker)
    call('SREM', P .. 'idle:' .. sandbox, worker)
    for _, scope_key in ipairs(call('SMEMBERS', owned_key(worker, sandbox))) do
      leave_scope(scope_key, owned_key(worker, sandbox))
      hand_on_queued(call('LINDEX', P .. 'lane:' .. scope_key, 0) or '', worker)
    end
    refresh(sandbox)
  end
  for _, ref in ipairs(call('HKEYS', P .. 'held:' .. worker)) do
    local job = load(ref)
    if job and job.state == 'running' then recover(job, why, blamed) end
  end
  for _, priority in ipairs(PRIORITIES) do hand_on_line(line_of(queue_name('@' .. worker, priority), '')) end
  for _, sandbox in ipairs(served) do unlist_if_unused(sandbox) end
  call('DEL', key, P .. 'held:' .. worker)
  if call('EXISTS', P .. 'workers') == 0 then call('DEL', P .. 'running') end
  release_batches(worker)
  call('ZADD', P .. 'retired', NOW, worker)
  call('PEXPIRE', P .. 'retired', BATCH_TTL)
  call('ZADD', P .. 'gone', math.floor(now), worker)
  call('ZREMRANGEBYRANK', P .. 'gone', 0, -1001)
  call('PEXPIRE', P .. 'gone', BATCH_TTL)
end
