-- Claims the jobs of args.tasks, which the worker has dequeued, with tokens from args.first_token up.
-- Returns a claim or 0 for each, and a survey of the worker's args.queues.
local worker, state, spare = args.worker, args.state, args.spare
-- What the worker offers of each of its sandboxes.
local served = args.served
if call('EXISTS', P .. 'worker:' .. worker) == 0 then state = 'unready' end
allow_oom()

local function takes(shared) return state == 'ready' or state ~= 'unready' and not shared end

-- A new session goes to a worker with room for it, if there is one, to avoid an eviction.
local function best_owner(job)
  local sandbox = job.sandbox
  if call('SCARD', owned_key(worker, sandbox)) < served[sandbox].max_scopes then return worker end
  local best, max_free = worker, 0
  for other, offer in pairs(offers(sandbox)) do
    local free = offer.max_scopes - call('SCARD', owned_key(other, sandbox))
    if offer.slots > 0 and free > max_free then best, max_free = other, free end
  end
  return best
end

-- Whether a draining worker runs a job of one of its sessions; see Member.ServeWhile.
local function still_serves(session)
  if not session.grace then return args.serve_while >= 0 end
  for _, token in ipairs(call('HVALS', P .. 'held:' .. worker)) do
    if tonumber(token) <= args.serve_while then return true end
  end
  return false
end

-- A new session that is leased, or a batch's, does not overtake those that wait for room.
local function must_wait(job, session)
  local refused = job.require_state or not job.lease and session.state == 'lost' and session.expires
  if refused or not (job.lease or job.batch or served[job.sandbox].machine) then return false end
  return call('ZCOUNT', room_key(job.sandbox), '-inf', micros(job.at)) > 0
end

-- Returns the job's session if this worker is to run the job. Otherwise the job is sent on, or held.
local function claim_session(job)
  local session = load_session(job.scope_key)
  if not has_container(session) then
    if not knows_all_sessions() or unattended(job) or not session.owner and must_wait(job, session) then
      unplace(session)
      return await_room(job)
    end
    if not session.owner then place(session, job, owner_with_image(job, worker) or best_owner(job)) end
  end
  if session.state == 'away' or session.owner ~= worker then return dispatch(job) end
  -- Any worker with room may have a saved session.
  if state == 'draining' and session.state == 'saved' then return await_room(job) end
  if state ~= 'ready' and not has_container(session) then
    unplace(session)
    return dispatch(job, true)
  end
  if state == 'draining' and not still_serves(session) then return hold(job) end
  session.used = math.floor(now)
  session.claimed = math.max(session.used, session.epoch + 1, (session.claimed or 0) + 1)
  save_session(session)
  return session
end

local function describe(job, token, session)
  local stored = job.size <= INLINE_BYTES and call('HMGET', job.key, 'meta', 'body') or {}
  return named({
    token = token, waited_us = micros(now - job.at), attempt = job.attempt, pure = job.pure,
    scope = job.routed, revision = job.revision, head = job.head, meta = stored[1], body = stored[2],
    session = session and cjson.encode(session),
  })
end

local function claim(queue, ref, token)
  local job = load(ref)
  if not job then return end
  -- The same call, sent again after its reply was lost.
  if job.state == 'running' and job.holder == worker and job.token == token then
    return describe(job, token, job.scope_key and load_session(job.scope_key))
  end
  -- A task is only a pointer: its job may have ended, moved on or lost its turn.
  if job.state ~= 'queued' or job.queue ~= queue or job.sent == 0 or expire_if_due(job) then return end
  leave_line(job, true)
  if not takes(queue ~= queue_name('@' .. worker, job.priority)) then return dispatch(job, true) end
  local session = job.scope_key and claim_session(job)
  if job.scope_key and not session then return end
  if not job.scope_key and queue ~= queue_name('@' .. worker, job.priority) and redirect(job, worker) then return end
  job.pure = not job.scope_key and not served[job.sandbox].side_effects
  call('ZREM', P .. 'waiting:' .. job.sandbox, ref)
  call('HSET', job.key, 'state', 'running', 'holder', worker, 'token', token, 'pure', job.pure and '1' or '0')
  call('HSET', P .. 'held:' .. worker, ref, token)
  count_running(job, 1)
  return describe(job, token, session)
end

local claims = {}
for i, task in ipairs(args.tasks) do
  claims[i] = claim(task.queue, task.ref, args.first_token + i - 1) or 0
end

-- asynq's keys are only read here, to spare the worker a dequeue from each empty queue.
local has_room, can_sleep, depths, has_tasks = room_for_results(), spare > 0, {}, {}
for _, queue in ipairs(args.queues) do
  local sandbox, depth = queue.sandbox, call('LLEN', queue.pending)
  if depth > 0 and (not has_room or call('EXISTS', queue.paused) == 1) then depth = 0 end
  if sandbox ~= '' then has_tasks[sandbox] = has_tasks[sandbox] or depth > 0 end
  if depth > 0 and takes(sandbox ~= '') then can_sleep = false else depth = 0 end
  depths[#depths + 1] = depth
end
for sandbox, pending in pairs(has_tasks) do
  call(can_sleep and has_room and takes(true) and 'SADD' or 'SREM', P .. 'idle:' .. sandbox, worker)
  -- This worker may have been woken for a task that it cannot take.
  if pending and (spare == 0 or not takes(true)) then wake(sandbox) end
end
return named({can_sleep = can_sleep, room = has_room, depths = depths, claims = claims})
