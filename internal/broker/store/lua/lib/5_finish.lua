-- The ways in which a job ends or is handed on.

-- Removes a job from its queue or worker, but not from its session's list. Its first write is a deletion,
-- so it needs no allow_oom.
local function withdraw(job)
  if job.state == 'running' then
    call('HDEL', P .. 'held:' .. job.holder, job.ref)
    count_running(job, -1)
  else
    call('ZREM', P .. 'waiting:' .. job.sandbox, job.ref)
  end
  if job.state == 'parked' and call('ZREM', room_key(job.sandbox), job.ref) == 0 then
    call('LREM', P .. 'parked:' .. job.sandbox, 1, job.ref)
  end
  if job.state == 'queued' then leave_line(job) end
end

local function start_next_in_session(job)
  local list = jobs_key(job.scope_key)
  call('LREM', list, 1, job.ref)
  local head = call('LINDEX', list, 0)
  while head do
    local next = load(head)
    if next and next.state == 'waiting' then dispatch(next) end
    if next then return end
    call('LPOP', list)
    head = call('LINDEX', list, 0)
  end
  count_session(job.tenant, job.scope_key, call('HGET', P .. 'scope:' .. job.scope_key, 'state'))
end

local function record(job, status, run_ms)
  local key, total = P .. 'stats:' .. math.floor(now / STATS_INTERVAL), math.max(now - job.at, 0)
  if call('HINCRBY', key, 'n:' .. status, 1) == 1 then call('PEXPIRE', key, STATS_TTL) end
  call('HINCRBY', key, 'l:' .. math.ceil(STEPS_PER_DOUBLING * math.log(math.max(total, 1)) / math.log(2)), 1)
  local line = cjson.encode({
    v = FORMAT, ref = job.ref, id = job.id, tenant = job.tenant, sandbox = job.sandbox, status = status,
    worker = job.holder or nil, at = math.floor(now), total_ms = total, run_ms = run_ms, state_lost = job.state_lost,
  })
  if job.scope_key then add_to_history(job.scope_key, line) end
  if job.state_lost then count_in_stats('state_lost') end
  local length = call('LPUSH', P .. 'recent', line)
  if length == 1 or length > 2 * RECENT_JOBS then
    call('LTRIM', P .. 'recent', 0, RECENT_JOBS - 1)
    call('PEXPIRE', P .. 'recent', BATCH_TTL)
  end
end

local function keep_with_job(job, status, result, ttl)
  if job.size > KEPT_BODY_BYTES then call('HDEL', job.key, 'body', 'meta') end
  call('HSET', job.key, 'state', 'done', 'status', status, 'result', result)
  call('PEXPIRE', job.key, ttl)
  if job.live then call('PEXPIRE', P .. 'output:' .. job.ref, ttl) end
  if #result <= INLINE_BYTES then notify(job, RESULT, result) else notify(job, CHECK) end
end

-- The batch's driver may retry the job, so it is the one to make this result final. The result is
-- settled here only for a cancelled batch, or a job that was submitted in format 1, which had no drivers.
local function finish_detached(job, status, result)
  local key = P .. 'batch:' .. job.batch
  local belongs = call('ZREM', key .. ':live', job.ref) == 1
  recount(key)
  if belongs and taken_head(key, job.index) and call('HEXISTS', key, 'cancelled') == 0 then
    return keep_with_job(job, status, result, BATCH_TTL)
  end
  call('DEL', job.key)
  if not belongs or call('HEXISTS', key, 'detached') == 0 then return end
  settle(key, job.index, status, result)
  end_if_done(job.batch)
end

-- The one place where a job gets its result. Callers have checked that it has none yet.
local function finish(job, status, result, run_ms)
  withdraw(job)
  job.state = 'done'
  count(STATE, 'jobs', -1)
  count(STATE, 'bytes', -job.size)
  use_room(#result)
  if job.tenant ~= '' then count(P .. 'inflight', job.tenant, -1) end
  record(job, status, run_ms)
  if job.scope_key then start_next_in_session(job) end
  if job.index then return finish_detached(job, status, result) end
  keep_with_job(job, status, result, setting('result_ttl'))
  if not job.batch then return end
  local key = P .. 'batch:' .. job.batch
  call('ZREM', key .. ':live', job.ref)
  local f = call('HMGET', key, 'v', 'detached')
  if f[1] and not f[2] then tally(key, status) end
end

local function finish_unrun(job, status, why)
  finish(job, status, unrun_result(job, call('HGET', job.key, 'meta'), status, why), 0)
  call('HINCRBY', STATE, 'n:' .. status, 1)
end

-- Expires a waiting job whose deadline has passed. A running job is left to its worker, so this
-- never races a real verdict.
local function expire_if_due(job)
  if job.state == 'running' or job.state == 'done' or now < job.deadline then return false end
  local why = 'timeout_seconds ended while the job was in the queue'
  if job.scope_key and call('ZSCORE', P .. 'away', job.scope_key) then
    why = why .. ": its session's worker has stopped, and none has resumed the session yet; close it to start afresh"
  elseif call('EXISTS', P .. 'offers:' .. job.sandbox) == 0 then
    why = why .. ': no worker serves sandbox "' .. job.sandbox .. '"; start one, or check the name and the instance'
  elseif call('ZSCORE', room_key(job.sandbox), job.ref) then
    why = why ..
      ', waiting for room for its session: leased sessions fill max_scopes or the memory allowance of every worker' ..
      (job.leave_room and ', or the tenant has its share of them, which max_sessions in its token would replace' or '')
  elseif not room_for_results() then
    why = why .. ': workers are waiting for room in Redis; raise its maxmemory, or lower --result-ttl-seconds'
  end
  finish_unrun(job, 'expired', why)
  return true
end

local function cancel(job)
  if job.state == 'running' then
    call('HSET', job.key, 'cancel', 1)
    tell(job.holder, CANCEL .. job.ref)
  elseif job.state ~= 'done' then
    finish_unrun(job, 'cancelled', 'cancelled while it was in the queue')
  end
end

-- Undoes a claim. The caller queues the job again.
local function unclaim(job)
  withdraw(job)
  call('HDEL', job.key, 'holder', 'token', 'started')
  call('ZADD', P .. 'waiting:' .. job.sandbox, job.deadline, job.ref)
  job.holder, job.tasks = nil, job.tasks or 1
end

-- Requeues a running job whose worker will not finish it, or ends it if it cannot be retried.
-- blamed is true if the job itself may have caused the failure, which counts against its retries.
local function recover(job, why, blamed)
  local may_have_run, retries = job.pure or job.started, job.retries or 0
  if may_have_run then
    job.ran = call('HSET', job.key, 'ran', 1)
  end
  if job.cancel then return finish_unrun(job, 'cancelled', 'cancelled, and ' .. why) end
  if job.started and job.attempt > retries then
    return finish_unrun(job, 'lost', why .. '; the job may have had side effects, and has no retries left')
  end
  if blamed and call('HINCRBY', job.key, 'deaths', 1) > math.max(retries, REPEATS) then
    return finish_unrun(job, 'lost', why .. ', as happened each time that the job was tried')
  end
  if now >= job.deadline and may_have_run then
    return finish_unrun(job, 'lost', why .. ', and timeout_seconds left no time to run the job again')
  end
  if may_have_run then call('HSET', job.key, 'attempt', job.attempt + 1) end
  unclaim(job)
  dispatch(job, true)
  notify(job, CHECK)
end

-- Routes some of a served sandbox's parked jobs. Returns true if there may be more.
local function unpark(sandbox)
  local parked = call('LPOP', P .. 'parked:' .. sandbox, CHUNK) or {}
  for _, ref in ipairs(parked) do
    local job = load(ref)
    if job and job.state == 'parked' then
      local guess = job.deadline
      -- A parked job has no session yet, so any number of them were accepted.
      if past_max_sessions(job) then
        finish_unrun(job, 'expired', 'max_sessions: when a worker came, the tenant was at its limit of sessions, ' ..
          'which is ' .. job.max_sessions .. '; close one first')
      else
        route(job, true)
      end
      if job.deadline < guess then notify(job, CHECK) end
    end
  end
  return #parked == CHUNK
end
