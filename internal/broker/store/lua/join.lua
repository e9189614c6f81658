-- ARGV: worker, liveness in ms, its record, its offers by sandbox, the limits, the deployment's identity.
-- A worker also calls this when its state changes.
local worker, key, names = ARGV[2], P .. 'worker:' .. ARGV[2], {}
insist()
call('ZADD', P .. 'workers', now + ARGV[3], worker)
call('ZREM', P .. 'gone', worker)
call('HSETNX', STATE, 'deployment', ARGV[7])
for name, value in pairs(cjson.decode(ARGV[6])) do call('HSET', STATE, name, value) end

for sandbox, offer in pairs(cjson.decode(ARGV[5])) do
  names[#names + 1] = sandbox
  call('HSET', P .. 'offers:' .. sandbox, worker, cjson.encode(offer))
  call('SREM', P .. 'idle:' .. sandbox, worker)
  call('SADD', P .. 'sandboxes', sandbox)
  refresh(sandbox)
  for _, priority in ipairs(PRIORITIES) do
    call('SADD', 'asynq:queues', queue_name(sandbox, priority), queue_name('@' .. worker, priority))
  end
  local parked = call('LRANGE', P .. 'parked:' .. sandbox, 0, -1)
  call('DEL', P .. 'parked:' .. sandbox)
  for _, ref in ipairs(parked) do
    local job = load(ref)
    if job then
      local guess = job.deadline
      route(job)
      if job.deadline < guess then notify(job, CHECK) end
    end
  end
  wake(sandbox)
end
call('HSET', key, 'v', FORMAT, 'liveness', ARGV[3], 'record', ARGV[4], 'sandboxes', cjson.encode(names))
for _, batch in ipairs(call('SMEMBERS', P .. 'batches:open')) do top_up(batch) end
return 1
