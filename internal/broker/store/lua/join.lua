-- ARGV: worker, liveness in ms, its record, its offers by sandbox, the limits, the deployment's
-- identity, when it started, and "1" the first time. A worker also calls this when its state changes.
local worker, key, names = ARGV[2], P .. 'worker:' .. ARGV[2], {}
allow_oom()
call('ZADD', P .. 'workers', now + ARGV[3], worker)
call('ZREM', P .. 'gone', worker)
call('ZREM', P .. 'retired', worker)
call('HSETNX', STATE, 'deployment', ARGV[7])
if ARGV[9] == '1' or tonumber(ARGV[8]) >= (tonumber(call('HGET', STATE, 'limits_since')) or 0) then
  call('HSET', STATE, 'limits_since', ARGV[8])
  for name, value in pairs(cjson.decode(ARGV[6])) do call('HSET', STATE, name, value) end
end

for sandbox, offer in pairs(cjson.decode(ARGV[5])) do
  names[#names + 1] = sandbox
  call('HSET', P .. 'offers:' .. sandbox, worker, cjson.encode(offer))
  call('SREM', P .. 'idle:' .. sandbox, worker)
  call('SADD', P .. 'sandboxes', sandbox)
  refresh(sandbox)
  -- This worker may read job formats that the others could not.
  while call('LMOVE', P .. 'unread:' .. sandbox, P .. 'parked:' .. sandbox, 'RIGHT', 'LEFT') do end
  wake(sandbox)
end
call('HSET', key, 'v', FORMAT, 'liveness', ARGV[3], 'record', ARGV[4], 'sandboxes', cjson.encode(names))
return 1
