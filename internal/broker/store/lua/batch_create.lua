-- ARGV: batch, id, tenant, tenant's limit, this upload's nonce.
local batch, key = ARGV[2], P .. 'batch:' .. ARGV[2]
for _, old in ipairs(call('ZRANGEBYSCORE', P .. 'batches', '-inf', now, 'LIMIT', 0, CHUNK)) do drop_batch(old) end
local f = call('HMGET', key, 'v', 'detached', 'uploaded', 'sealed')
if f[2] == ARGV[6] then return 1 end
if f[1] and (not f[2] or f[3] or f[4]) then return 0 end
-- Nothing of an unfinished upload has run, so its retry can replace it.
if f[1] then drop_batch(batch) end
call('HSET', key, 'v', FORMAT, 'id', ARGV[3], 'tenant', ARGV[4], 'limit', ARGV[5], 'detached', ARGV[6],
  'created', math.floor(now), 'total', 0)
call('ZADD', P .. 'batches', now + UPLOAD_TTL, batch)
return 1
