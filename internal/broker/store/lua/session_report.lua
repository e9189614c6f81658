-- A worker reports its records of args.sessions. Returns nil if it is not a member. Otherwise, for each
-- session, the objection to the report or else any extension that the worker has yet to apply.
-- With args.recalled they come from its host's journal, and it need not be a member.
local worker = args.worker
if not args.recalled and call('EXISTS', P .. 'worker:' .. worker) == 0 then return nil end
allow_oom()

-- Returns why a report does not replace the stored record, or nil if it does.
local function objection(session, report)
  if report.epoch > session.epoch then return nil end
  if report.epoch < session.epoch or session.state == 'closed' or session.ending == 'expired' then return 'ended' end
  if report.term == session.term and report.version < session.version then return 'late' end
  if args.recalled and report.term == session.term and report.version == session.version then return 'late' end
  if session.state == 'lost' and is_held(report) then
    -- It was given up too soon, but another worker may be replacing it by now.
    return session.owner and session.owner ~= worker and 'late' or nil
  end
  if report.term < session.term then return session.worker == worker and 'late' or 'taken' end
  if session.state == 'lost' and report.state ~= 'closed' then return 'late' end
end

-- Discards the saved files, if any, that the report's container started from.
local function discard_origin(report)
  discard_saved({sandbox = report.sandbox, tenant = report.tenant, saved = report.origin, engine = report.engine})
end

local function apply(session, report)
  local had_container, same_epoch = has_container(session), report.epoch == session.epoch
  if not same_epoch or report.state == 'closed' then discard_container(session) end
  local keeps_saved = has_container(report) and report.saved == session.saved and report.engine == session.engine
  if had_container and not keeps_saved then discard_saved(session) end
  if report.container ~= session.container then discard_origin(report) end
  if has_container(report) and report.saved then call('HDEL', P .. 'discard', saved_name(report, report.engine)) end
  -- A Redis that has gone back in time may have an extension that the worker has long since replaced.
  local outdated = report.expires ~= session.expires and call('ZSCORE', P .. 'unheard', worker)
  if not same_epoch or outdated or report.expires == session.extended then session.extended = nil end
  session.first, session.used = session.first or report.epoch, session.used or math.floor(now)
  for _, name in ipairs({
    'tenant', 'sandbox', 'scope', 'identity', 'state', 'ending', 'untold', 'epoch', 'term', 'version',
    'container', 'engine', 'grace', 'lease', 'expires', 'saved', 'restored', 'paused', 'linger',
  }) do
    session[name] = report[name]
  end
  session.worker = worker
  if session.state == 'away' then return leave_session(session) end
  session.away_at = nil
  if is_held(session) then
    session.owner = worker
  else
    if had_container and same_epoch then note_ending(session, session.ending) end
    if had_container or session.owner == worker then session.owner = nil end
    if session.state == 'closed' then session.lease, session.expires = nil, nil end
    session.extended = nil
  end
  save_session(session)
  release_job(session)
end

-- A Redis that forgets a move may let both engines start the saved files. No job has run in the one that lost.
local function discard_twin(session, report)
  local twin = report.restored and report.container ~= '' and report.container ~= session.container
  if not twin or report.engine == session.engine then return end
  discard(report.container, report.engine)
  if report.origin ~= session.saved then discard_origin(report) end
end

local function receive(report)
  local session = load_session(report.key)
  if report.epoch == 0 then -- the worker has never heard of it
    if is_held(session) and session.owner == worker then end_session(session, 'broken') end
    return {}
  end
  local why = objection(session, report)
  if not why then
    apply(session, report)
    return {extended = session.extended}
  end
  if report.epoch == session.epoch and report.term < session.term then discard_twin(session, report) end
  if is_held(report) and report.epoch < (session.first or 0) and session.state ~= 'closed' then
    -- Redis had forgotten this container when it let the next one start, so nobody has been told.
    session.forgot, session.first = 1, report.epoch
    save_session(session)
  end
  return {objection = why}
end

local replies = {}
for i, report in ipairs(args.sessions) do replies[i] = named(receive(report)) end
return replies
