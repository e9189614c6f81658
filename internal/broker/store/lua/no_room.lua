-- ARGV: ref, worker, token. Leased sessions leave the worker no room for the job's scope.
local job = claimed(ARGV[2], ARGV[3], ARGV[4])
if not job then return 0 end
if job.cancel then
  finish_unrun(job, 'cancelled', 'cancelled while it was in the queue')
  return 1
end
unclaim(job)
disown(job.scope_key)
await_room(job)
return 1
