-- Undoes a claim, since the worker does not have the job's session, or has no room for it.
local job = claimed(args.ref, args.worker, args.token)
if not job then return 0 end
if job.cancel then
  finish_unrun(job, 'cancelled', 'cancelled while it was in the queue')
  return 1
end
unclaim(job)
local session = load_session(job.scope_key)
unplace(session)
local needs_room = not has_container(session) or session.state == 'saved'
if args.no_room and needs_room then await_room(job) else dispatch(job, true) end
return 1
