-- ARGV: a queue and an id for each task that asynq will not deliver. Their jobs get new ones.
allow_oom()
local lost = {}
for i = 2, #ARGV, 2 do
  local ref, number = string.match(ARGV[i + 1], '^(%x+)%.?(%d*)$')
  local job = load(ref)
  if job and job.state == 'queued' and job.queue == ARGV[i] and job.sent ~= 0 and job.tasks == (tonumber(number) or 1) then
    leave_line(job)
    lost[#lost + 1] = job
  end
end
for _, job in ipairs(lost) do dispatch(job, true) end
return #lost
