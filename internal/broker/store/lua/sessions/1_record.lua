-- Redis's copy of a session's record; package sessions defines it. Its owner reports every change.
-- The scripts add only who owns it, and what happens to it while no worker does.
--
--   owner     the worker to which its jobs go, if any
--   worker    the last worker that held its container
--   claimed   the epoch that its latest claim offered for a new container
--   extended  a new end of its lease, until its owner has reported it
--   linger    how long it outlasts its lease, by pausing then
--   first     the first epoch that this Redis has seen, and forgot that an older one turned up later

local SESSION_FORMAT = 3
local SESSION_TEXTS = {
  'owner', 'worker', 'tenant', 'sandbox', 'scope', 'identity', 'state', 'ending', 'container', 'engine', 'lease',
  'saved',
}
local SESSION_NUMBERS = {
  'epoch', 'term', 'version', 'untold', 'grace', 'expires', 'extended', 'away_at', 'used', 'claimed', 'first', 'forgot',
  'restored', 'paused', 'linger',
}

-- Formats 1 and 2 have flags in place of a state, and no epoch.
local function migrate_session(session, old)
  session.worker = old.owner
  if old.away then
    session.state, session.owner, session.away_at = 'away', nil, math.floor(now)
  elseif old.ran and old.warm then
    session.state = 'running'
  elseif old.ran then
    session.state, session.untold = 'lost', not old.seen and 1 or nil
    if old.created then session.lease, session.expires = old.lease or '{}', session.expires or 1 end
  end
  session.epoch = session.state and 1
end

local function load_session(key)
  local stored, list = {}, call('HGETALL', P .. 'scope:' .. key)
  for i = 1, #list, 2 do stored[list[i]] = list[i + 1] end
  local session = {key = key, listed_owner = stored.owner}
  for _, name in ipairs(SESSION_TEXTS) do session[name] = stored[name] end
  for _, name in ipairs(SESSION_NUMBERS) do session[name] = tonumber(stored[name]) end
  if stored.v and tonumber(stored.v) < SESSION_FORMAT then migrate_session(session, stored) end
  session.epoch, session.term, session.version = session.epoch or 0, session.term or 0, session.version or 0
  return session
end

local function is_held(session) return session.state == 'running' or session.state == 'saved' end

-- Saved files count as a container: either way, no new session may start in its place.
local function has_container(session) return is_held(session) or session.state == 'away' end

local function lease_end(session) return session.extended or session.expires end

-- When a session that has had no worker since the given time has ended.
local function end_of_wait(session, since)
  if lease_end(session) then return lease_end(session) + (session.linger or 0) end
  return since + (session.grace or 0)
end

-- Stores a session, and keeps the lists of owned and of away sessions in step. One that has ended
-- is remembered for a while: to tell its next job of a loss, and to fence off late reports.
local function save_session(session)
  local key, fields = P .. 'scope:' .. session.key, {'v', SESSION_FORMAT}
  if session.listed_owner and session.listed_owner ~= session.owner then
    call('SREM', owned_key(session.listed_owner, session.sandbox), session.key)
  end
  if session.owner then call('SADD', owned_key(session.owner, session.sandbox), session.key) end
  session.listed_owner = session.owner
  count_session(session.tenant, session.key, session.state)
  if session.state == 'away' then
    call('ZADD', P .. 'away', end_of_wait(session, session.away_at), session.key)
  else
    call('ZREM', P .. 'away', session.key)
  end

  call('DEL', key)
  if not session.owner and not session.state then return end
  for _, names in ipairs({SESSION_TEXTS, SESSION_NUMBERS}) do
    for _, name in ipairs(names) do
      if session[name] then
        fields[#fields + 1] = name
        fields[#fields + 1] = session[name]
      end
    end
  end
  call('HSET', key, unpack(fields))
  if session.owner or session.state == 'away' then return end
  call('PEXPIRE', key, session.expires and BATCH_TTL or setting('result_ttl'))
end

-- Redis may have forgotten sessions: after a restart, a failover or a flush. Each of those begins a
-- generation, in which workers are "unheard" until they have told Redis of all their sessions.
local function generation()
  local info = redis.pcall('INFO', 'server')
  local run = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
  local f = call('HMGET', STATE, 'run', 'generation')
  if f[1] == run then return f[2] end
  allow_oom()
  call('HSET', STATE, 'run', run, 'generation', NOW)
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, -1)) do
    call('ZADD', P .. 'unheard', now + (tonumber(call('HGET', P .. 'worker:' .. worker, 'liveness')) or 0), worker)
  end
  call('PEXPIRE', P .. 'unheard', BATCH_TTL)
  return NOW
end

-- Whether a session of which Redis knows no container truly has none.
local function knows_all_sessions()
  generation()
  return call('ZCOUNT', P .. 'unheard', now, '+inf') == 0
end

-- Whether a session may yet turn up. Until a worker has come to a new Redis, for which it has
-- args.new_redis_ms, nothing says whether there were any before.
local function may_have_forgotten()
  local info = redis.pcall('INFO', 'server')
  local uptime = type(info) == 'string' and tonumber(string.match(info, 'uptime_in_seconds:(%d+)')) or math.huge
  return not knows_all_sessions() or uptime * 1000 < args.new_redis_ms and call('HEXISTS', STATE, 'limits_since') == 0
end
