-- ARGV: watcher (or ""), refs. Expires those that are due.
-- Returns each job's state and the microseconds to its deadline.
allow_oom()
local replies = {}
for i = 3, #ARGV do
  local job = load(ARGV[i])
  if not job then
    replies[i - 2] = {'missing', 0}
  elseif job.state == 'done' or expire_if_due(job) then
    replies[i - 2] = {'done', 0}
  else
    if ARGV[2] ~= '' then add_watcher(job, ARGV[2]) end
    replies[i - 2] = {job.state, micros(job.deadline - now)}
  end
end
return replies
