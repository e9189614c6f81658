-- ARGV: batch, id, tenant, sandbox, jobs yet to admit, "1" at the end. Returns whether it was cancelled.
local batch, key = ARGV[2], P .. 'batch:' .. ARGV[2]
local f = call('HMGET', key, 'detached', 'ended')
if f[1] then return -1 end
if f[2] and ARGV[7] ~= '1' then call('DEL', key) end
call('HSETNX', key, 'created', math.floor(now))
call('HSET', key, 'v', FORMAT, 'id', ARGV[3], 'tenant', ARGV[4], 'sandbox', ARGV[5], 'unadmitted', ARGV[6])
local ttl = REPORT_TTL
if ARGV[7] == '1' then
  ttl = setting('result_ttl')
  end_batch(batch, ttl)
else
  call('SADD', P .. 'batches:open', batch)
  call('ZADD', P .. 'batches', now + ttl, batch)
end
call('PEXPIRE', key, ttl)
return call('HEXISTS', key, 'cancelled')
