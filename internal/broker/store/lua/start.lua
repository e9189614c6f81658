-- ARGV: ref, worker, token. Marks a job with side effects as started.
local job = claimed(ARGV[2], ARGV[3], ARGV[4])
if not job or job.cancel then return 0 end
insist()
call('HSET', job.key, 'started', 1)
if job.lane then
  call('HSET', P .. 'scope:' .. job.lane, 'warm', 1, 'ran', 1)
  call('HDEL', P .. 'scope:' .. job.lane, 'seen')
end
return 1
