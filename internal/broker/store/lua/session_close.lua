-- Closes args.key's session if no worker serves it, and if its epoch is args.epoch or an earlier one.
-- Returns the worker to tell, if any, and whether the session is closed even if that cannot be told; or
-- that Redis is unsure of it. If it was away, also returns the workers that must forget it.
local session = load_session(args.key)
if session.epoch > args.epoch then return named({done = true}) end
if session.epoch == 0 and not session.owner and may_have_forgotten() then return named({unsure = true}) end
allow_oom()
local reply = {worker = session.owner or session.worker, done = not is_held(session)}
if session.state == 'away' or session.state == 'lost' then end_session(session, 'closed') end
if reply.done and reply.worker and call('EXISTS', P .. 'worker:' .. reply.worker) == 0 then reply.worker = nil end
if session.state == 'closed' and session.away_at then reply.near, reply.epoch = workers_near(session), session.epoch end
return named(reply)
