-- ARGV: ref, worker, token, why, "1" if the program began. The worker's engine failed.
local job = claimed(ARGV[2], ARGV[3], ARGV[4])
if not job then return 0 end
allow_oom()
if ARGV[6] ~= '1' then job.pure, job.started = false, false end
recover(job, ARGV[5], true)
return 1
