-- Returns the sessions of args.keys as callers see them, and whether Redis may not know of some container yet.
local reply = {sessions = {}, unsure = may_have_forgotten()}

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
