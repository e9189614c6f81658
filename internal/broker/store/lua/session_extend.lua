-- Stores a new end for a session's lease. No worker ends a lease before it has looked here.
-- Returns an outcome: "stored", "gone", "unreachable", "wait", "ask" with the worker that must confirm it, or
-- "coming" if it is stored and a worker may soon be there to ask.
local session = load_session(args.key)
if session.epoch == 0 and may_have_forgotten() then return named({outcome = 'wait'}) end
if not has_container(session) then
  return named({outcome = session.owner and call('EXISTS', jobs_key(args.key)) == 1 and 'wait' or 'gone'})
end
local since, lapsed = away_since(session), (lease_end(session) or math.huge) <= now
if session.epoch > args.epoch or lapsed and not session.linger then return named({outcome = 'gone'}) end
-- It is due to be paused, and then it is the pause that is extended.
if lapsed then return named({outcome = since and 'unreachable' or 'wait'}) end
-- The container cannot be told, and past its grace there is little hope that anybody will tell it.
if since and now >= since + (session.grace or 0) then return named({outcome = 'unreachable'}) end
-- A worker that has yet to report may have it, with a later record than this one.
if since and not knows_all_sessions() then return named({outcome = 'wait'}) end
allow_oom()
session.extended = math.floor(now + args.lifetime_ms)
save_session(session)
if since then return named({outcome = #workers_near(session) > 0 and 'coming' or 'stored'}) end
return named({outcome = 'ask', worker = session.owner, epoch = session.epoch, generation = generation()})
