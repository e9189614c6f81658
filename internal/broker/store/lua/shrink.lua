-- ARGV: refs of jobs whose results have been saved elsewhere. The marker that
-- is left keeps a repeated submission from running the job again.
local ttl = math.min(MARKER_TTL, setting('result_ttl'))
for i = 2, #ARGV do
  local key = P .. 'job:' .. ARGV[i]
  local f = call('HMGET', key, 'status', 'digest')
  if f[1] then
    call('UNLINK', key, P .. 'output:' .. ARGV[i])
    call('HSET', key, 'v', FORMAT, 'state', 'done', 'status', f[1], 'digest', f[2])
    call('PEXPIRE', key, ttl)
  end
end
return 1
