-- ARGV: batch, id, tenant, tenant's limit, a word unique to this upload.
local batch, key = ARGV[2], P .. 'batch:' .. ARGV[2]
for _, old in ipairs(call('ZRANGEBYSCORE', P .. 'batches', '-inf', now, 'LIMIT', 0, CHUNK)) do drop_batch(old) end
if call('EXISTS', key) == 1 then return call('HGET', key, 'detached') == ARGV[6] and 1 or 0 end
call('HSET', key, 'v', FORMAT, 'id', ARGV[3], 'tenant', ARGV[4], 'limit', ARGV[5], 'detached', ARGV[6],
  'created', math.floor(now), 'total', 0)
call('ZADD', P .. 'batches', now + UPLOAD_TTL, batch)
return 1
