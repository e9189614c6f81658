-- ARGV: ref, worker, token, status, result, run time in ms, and "1" if the job found its scope's
-- state gone. Returns 1 if this result is the one that is stored.
local job = load(ARGV[2])
if not job or job.holder ~= ARGV[3] or job.token ~= ARGV[4] then return 0 end
if job.state == 'running' then
  job.state_lost = ARGV[8] == '1' or nil
  finish(job, ARGV[5], ARGV[6], tonumber(ARGV[7]))
  return 1
end
-- The same call, sent again after its reply was lost, or one that came too late.
return call('HGET', job.key, 'result') == ARGV[6] and 1 or 0
