-- Routing: from a job's acceptance to an asynq queue.

-- The list of a session's unfinished jobs, in order. Only the first of them is queued.
local function jobs_key(session_key) return P .. 'lane:' .. session_key end

-- The first jobs of new sessions that wait for room, by age.
local function room_key(sandbox) return P .. 'roomless:' .. sandbox end

local function owned_key(worker, sandbox) return P .. 'owned:' .. worker .. ':' .. sandbox end

-- A tenant's sessions, for its max_sessions: those with a container or saved files, and those that a job may start.
local function sessions_key(tenant) return P .. 'sessions:' .. tenant end

-- Follows each change to a session's state, and the end of its last job.
local function count_session(tenant, key, state)
  if not tenant or tenant == '' then return end
  if state == 'running' or state == 'saved' or state == 'away' then
    call('SADD', sessions_key(tenant), key)
  elseif call('EXISTS', jobs_key(key)) == 0 then
    call('SREM', sessions_key(tenant), key)
  end
end

-- Whether the job could start a session that its tenant may not have.
local function past_max_sessions(job)
  if not job.max_sessions then return false end
  local key, all = job.lanes[job.scope or call('HGET', P .. 'sandbox:' .. job.sandbox, 'scope')], sessions_key(job.tenant)
  return key and call('SCARD', all) >= job.max_sessions and call('SISMEMBER', all, key) == 0
end

-- Wakes one idle worker rather than all of them.
local function wake(sandbox)
  repeat
    local worker = call('SPOP', P .. 'idle:' .. sandbox)
  until not worker or tell(worker, WAKE) > 0
end

-- Keeps a session's first job waiting, until the session has a worker again.
local function hold(job)
  job.state = 'waiting'
  call('HSET', job.key, 'state', job.state)
end

-- Queues a job for the given worker, or else its session's owner, or else anybody.
local function dispatch(job, first, worker)
  if job.scope_key and not worker then
    local f = call('HMGET', P .. 'scope:' .. job.scope_key, 'owner', 'state', 'away')
    if f[2] == 'away' or f[3] then return hold(job) end
    worker = f[1]
  end
  job.state, job.queue = 'queued', queue_name(worker and '@' .. worker or job.sandbox, job.priority)
  join_line(job, first)
end

local function set_deadline(job, timeout)
  job.deadline = job.at + (job.timeout or tonumber(timeout) or DEFAULTS.timeout)
  call('ZADD', P .. 'waiting:' .. job.sandbox, job.deadline, job.ref)
end

-- Keeps a job until a worker serves its sandbox.
local function park(job)
  job.state = 'parked'
  call('HSET', job.key, 'state', job.state, 'deadline', job.deadline)
  call('RPUSH', P .. 'parked:' .. job.sandbox, job.ref)
  call('SADD', P .. 'sandboxes', job.sandbox)
end

-- Fixes a job's scope and deadline from the newest worker's sandbox definition, and queues
-- it. With no worker the definition is unknown, so the job is parked, with a provisional
-- deadline, until one joins.
local function route(job, was_parked)
  if job.routed then return dispatch(job) end
  local f = call('HMGET', P .. 'sandbox:' .. job.sandbox, 'workers', 'scope', 'timeout', 'revision')
  set_deadline(job, f[3])
  -- While parked jobs are still being routed, a new one must not overtake them.
  if (tonumber(f[1]) or 0) == 0 or not was_parked and call('EXISTS', P .. 'parked:' .. job.sandbox) == 1 then
    return park(job)
  end
  job.routed = job.scope or f[2]
  job.scope_key = job.lanes and job.lanes[job.routed]
  call('HSET', job.key, 'deadline', job.deadline, 'routed', job.routed, 'revision', f[4])
  if job.scope_key then
    job.state = 'waiting'
    call('HSET', job.key, 'state', job.state, 'lane', job.scope_key)
    if job.tenant ~= '' and not job.require_state then call('SADD', sessions_key(job.tenant), job.scope_key) end
    if call('RPUSH', jobs_key(job.scope_key), job.ref) > 1 then return end
  end
  dispatch(job)
end

-- Stores a new job, whose clock started at job.at, and counts it as in flight.
local function accept(job, head, meta, body)
  job.key, job.attempt = P .. 'job:' .. job.ref, 1
  call('HSET', job.key, 'v', job.v, 'head', head, 'digest', job.digest, 'meta', meta, 'body', body,
    'at', job.at, 'watchers', job.watchers or '')
  call('HINCRBY', STATE, 'jobs', 1)
  call('HINCRBY', STATE, 'bytes', job.size)
  if job.tenant ~= '' then call('HINCRBY', P .. 'inflight', job.tenant, 1) end
  if job.batch then call('ZADD', P .. 'batch:' .. job.batch .. ':live', job.at, job.ref) end
  route(job)
end

-- Returns why the queue cannot take the job now, if it cannot.
local function refusal(job, tenant_limit)
  local f = call('HMGET', STATE, 'jobs', 'bytes', 'max_jobs', 'max_bytes')
  local max_jobs, max_bytes = tonumber(f[3]) or DEFAULTS.max_jobs, tonumber(f[4]) or DEFAULTS.max_bytes
  if tenant_limit > 0 and (tonumber(call('HGET', P .. 'inflight', job.tenant)) or 0) >= tenant_limit then
    return 'tenant', tenant_limit
  end
  if past_max_sessions(job) then return 'sessions', job.max_sessions end
  if (tonumber(f[1]) or 0) >= max_jobs then return 'jobs', max_jobs end
  if (tonumber(f[2]) or 0) + job.size > max_bytes then return 'bytes', max_bytes end
  if room(job.size) < job.size then return 'memory', 0 end
end

-- The live workers' offers for a sandbox, by worker.
local function offers(sandbox)
  local all, f = {}, call('HGETALL', P .. 'offers:' .. sandbox)
  for i = 1, #f, 2 do all[f[i]] = cjson.decode(f[i + 1]) end
  return all
end
