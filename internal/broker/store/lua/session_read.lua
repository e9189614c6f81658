-- Returns the sessions of args.keys as callers see them, and whether Redis may not know of some container yet.
local info = redis.pcall('INFO', 'server')
local uptime = type(info) == 'string' and tonumber(string.match(info, 'uptime_in_seconds:(%d+)')) or math.huge
-- Until a worker has come to a new Redis, nothing says whether there were any before.
local unvisited = uptime * 1000 < args.new_redis_ms and call('HEXISTS', STATE, 'limits_since') == 0
local reply = {sessions = {}, unsure = not knows_all_sessions() or unvisited}

for i, key in ipairs(args.keys) do
  local session = load_session(key)
  session.jobs, session.expires = call('LLEN', jobs_key(key)), lease_end(session)
  local since = has_container(session) and away_since(session)
  if since then
    -- A worker that is only slow to reconnect still has even the sessions that cannot outlive it.
    local ends = session.grace and end_of_wait(session, since) or since + 30000
    session.silent = (tonumber(call('ZSCORE', P .. 'workers', session.owner or '')) or 0) <= now
    session.state = now < ends and 'away' or 'lost'
  elseif not has_container(session) and session.owner and session.jobs > 0 then
    session.state, session.lease = 'starting', nil
  end
  reply.sessions[i] = cjson.encode(session)
end
return named(reply)
