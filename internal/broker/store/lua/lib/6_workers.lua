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
  local scope = job.lane and call('HMGET', P .. 'scope:' .. job.lane, 'owner', 'away') or {}
  if scope[1] == worker and not scope[2] then disown(job.lane) end
  dispatch(job, true)
end

-- Empties a line of a worker that has gone.
local function hand_on_line(line)
  for _, key in ipairs({line.outbox, line.backlog}) do
    for _, ref in ipairs(call('ZRANGE', key, 0, -1)) do hand_on_queued(ref, line.worker) end
    call('DEL', key)
  end
end

-- A scope whose container outlasts its worker is away, until another resumes it or its grace ends.
local function leave_scope(lane, owned)
  local key = P .. 'scope:' .. lane
  local grace = tonumber(call('HGET', key, 'grace')) or 0
  if grace == 0 then
    note_worker_lost(lane)
    return disown(lane)
  end
  call('SREM', owned, lane)
  call('HSET', key, 'away', 1)
  -- A little later than its container ends, so that what that leaves can be reaped at once.
  call('ZADD', P .. 'away', now + grace + 2000, lane)
end

-- Hands on all that a worker holds, and deletes its keys.
local function remove_worker(worker, why, blamed)
  local key = P .. 'worker:' .. worker
  call('ZREM', P .. 'workers', worker)
  local served = cjson.decode(call('HGET', key, 'sandboxes') or '[]')
  for _, sandbox in ipairs(served) do
    call('HDEL', P .. 'offers:' .. sandbox, worker)
    call('SREM', P .. 'idle:' .. sandbox, worker)
    for _, lane in ipairs(call('SMEMBERS', owned_key(worker, sandbox))) do
      leave_scope(lane, owned_key(worker, sandbox))
      hand_on_queued(call('LINDEX', P .. 'lane:' .. lane, 0) or '', worker)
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
