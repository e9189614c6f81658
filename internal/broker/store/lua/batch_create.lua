-- Begins a detached batch's upload. Returns 0 if its id is taken.
local batch, key = args.batch, P .. 'batch:' .. args.batch
for _, old in ipairs(call('ZRANGEBYSCORE', P .. 'batches', '-inf', now, 'LIMIT', 0, CHUNK)) do drop_batch(old) end
local f = call('HMGET', key, 'v', 'detached', 'uploaded', 'sealed')
if f[2] == args.upload then return 1 end
if f[1] and (not f[2] or f[3] or f[4]) then return 0 end
-- Nothing of an unfinished upload has run, so its retry can replace it.
if f[1] then drop_batch(batch) end
call('HSET', key, 'v', FORMAT, 'id', args.id, 'tenant', args.tenant, 'limit', args.tenant_limit,
  'detached', args.upload, 'created', math.floor(now), 'total', 0, 'max_sessions', args.max_sessions)
call('ZADD', P .. 'batches', now + UPLOAD_TTL, batch)
return 1
