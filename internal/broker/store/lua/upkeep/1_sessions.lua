-- What the scripts do to a session when its worker reports, or cannot.

-- Records that a session's container has gone. An unintended ending also counts as a loss.
local function note_ending(session, why)
  local line = cjson.encode({
    v = FORMAT, at = math.floor(now), key = session.key, why = why, worker = session.worker,
    tenant = session.tenant, sandbox = session.sandbox, identity = cjson.decode(session.identity),
  })
  add_to_history(session.key, line)
  if why == 'closed' or why == 'idle' or why == 'expired' then return end
  count_in_stats('sessions_lost')
  call('LPUSH', P .. 'losses', line)
  call('LTRIM', P .. 'losses', 0, RECENT_JOBS - 1)
  call('PEXPIRE', P .. 'losses', BATCH_TTL)
end

-- Queues a session's first job, if it was waiting for the session to change.
local function release_job(session)
  local job = load(call('LINDEX', jobs_key(session.key), 0) or '')
  if not job then return end
  if job.state == 'waiting' or
    job.state == 'parked' and has_container(session) and call('ZREM', room_key(job.sandbox), job.ref) == 1 then
    dispatch(job)
  end
end

-- Has a worker on the engine remove something that no worker holds.
local function discard(name, engine)
  call('HSET', P .. 'discard', name, engine)
  call('PEXPIRE', P .. 'discard', 3 * BATCH_TTL)
  call('HINCRBY', STATE, 'left_behind', 1)
end

local function discard_container(session)
  if session.state == 'away' and not session.saved then discard(session.container, session.engine) end
end

-- Names one engine's copy of a session's saved files, in the list of what to discard.
local function saved_name(session, engine) return cjson.encode({session.sandbox, session.tenant, session.saved, engine}) end

local function discard_saved(session)
  if session.saved then discard(saved_name(session, session.engine), session.engine) end
end

-- Makes a saved session another worker's to fetch and resume, and returns whether it did. Its files stay where they are
-- until that worker reports it.
local function hand_over(session, worker, engine)
  local job = load(call('LINDEX', jobs_key(session.key), 0) or '')
  if job and job.state == 'running' then return false end -- it may be starting the session
  -- An earlier copy is about to be deleted there, which would take this one with it.
  if call('HEXISTS', P .. 'discard', saved_name(session, engine)) == 1 then return false end
  session.state, session.owner, session.worker = 'away', worker, worker
  session.term, session.version = math.max(math.floor(now), session.term + 1), 0
  session.away_at = session.away_at or math.floor(now)
  save_session(session)
  call('HINCRBY', STATE, 'left_behind', 1)
  return true
end

-- Ends a session for which no worker can speak.
local function end_session(session, why)
  if has_container(session) then note_ending(session, why) end
  discard_container(session)
  if has_container(session) then discard_saved(session) end
  if call('EXISTS', jobs_key(session.key)) == 0 or has_container(session) then session.owner = nil end
  session.state, session.ending = why == 'closed' and 'closed' or 'lost', why
  session.untold, session.extended = why ~= 'closed' and 1 or nil, nil
  save_session(session)
  release_job(session)
end

-- Takes a session from a worker that has gone. Doubt ends only one whose container goes with its
-- worker, and even that runs again if the worker returns before it has been replaced.
local function leave_session(session)
  if not has_container(session) then return unplace(session) end
  if not session.grace then return end_session(session, 'worker_lost') end
  session.owner, session.state, session.away_at = nil, 'away', session.away_at or math.floor(now)
  save_session(session)
  call('HINCRBY', STATE, 'left_behind', 1)
end

-- Returns since when no worker has served a session that has a container, or nil if one does. It
-- does not wait for the sweep, which may have nobody to run it.
local function away_since(session)
  if session.state == 'away' then return session.away_at end
  local lapse = tonumber(call('ZSCORE', P .. 'workers', session.owner)) or now
  if lapse <= now then return lapse end
end

-- Lists the living workers that may hold, resume or remember a session that is away.
local function workers_near(session)
  local near = {}
  for worker, offer in pairs(offers(session.sandbox)) do
    local alive = (tonumber(call('ZSCORE', P .. 'workers', worker)) or 0) > now
    if alive and (offer.engine == session.engine or worker == session.worker) then near[#near + 1] = worker end
  end
  return near
end

-- Lists some jobs that wait for room, each tenant's oldest first.
local function waiting_for_room(sandbox)
  local awaiting, firsts = room_key(sandbox), P .. 'first_for_room:' .. sandbox
  local refs, found, seen = call('ZRANGE', awaiting, 0, CHUNK - 1), {}, {}
  local named = call('HGETALL', firsts)
  for i = 1, #named, 2 do
    if call('ZSCORE', awaiting, named[i + 1]) then
      refs[#refs + 1] = named[i + 1]
    else
      call('HDEL', firsts, named[i])
    end
  end
  for _, ref in ipairs(refs) do
    local job = load(ref)
    if not job or job.state ~= 'parked' then
      call('ZREM', awaiting, ref)
    elseif not seen[ref] and not unattended(job) then
      found[#found + 1], seen[ref] = job, true
    end
  end
  return found
end

-- Gives a worker's free room to the new and the saved sessions that wait for some: first to the tenant that has
-- the fewest on that worker.
local function give_room(worker, sandbox, room)
  local waiting, held = waiting_for_room(sandbox), room.held
  for _ = 1, math.min(room.sessions, #waiting) do
    local best = 1
    for i, job in ipairs(waiting) do
      if (held[job.tenant] or 0) < (held[waiting[best].tenant] or 0) then best = i end
    end
    local job = table.remove(waiting, best)
    held[job.tenant] = (held[job.tenant] or 0) + 1
    call('ZREM', room_key(sandbox), job.ref)
    local session = load_session(job.scope_key)
    if not has_container(session) then place(session, job, worker) end
    if session.state == 'saved' and session.owner ~= worker then hand_over(session, worker, room.engine) end
    dispatch(job)
  end
end
