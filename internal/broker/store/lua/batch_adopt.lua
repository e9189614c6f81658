-- With args.take, makes args.worker the driver of batches that have none, and returns all that it drives.
-- Without, gives up those that it has.
local worker, drives, replies = args.worker, P .. 'drives:' .. args.worker, {}
allow_oom()
if not args.take or call('EXISTS', P .. 'worker:' .. worker) == 0 then
  release_batches(worker)
  return replies
end

for _, batch in ipairs(call('SRANDMEMBER', P .. 'batches:undriven', CHUNK)) do
  local key = P .. 'batch:' .. batch
  local f = call('HMGET', key, 'tenant', 'ended', 'cancelled')
  if not f[1] or f[2] or f[3] then
    call('SREM', P .. 'batches:undriven', batch)
  else
    -- One worker drives all of a tenant's batches, so that together they submit no more jobs than
    -- there are slots (a job's timeout runs while it is queued).
    local other = call('HGET', P .. 'drivers', f[1])
    if not other or other == worker or call('EXISTS', P .. 'drives:' .. other, P .. 'worker:' .. other) < 2 then
      call('HSET', P .. 'drivers', f[1], worker)
      call('PEXPIRE', P .. 'drivers', BATCH_TTL)
      call('SMOVE', P .. 'batches:undriven', drives, batch)
      call('HSET', key, 'uploaded', 1, 'driver', worker, 'drive', micros(now))
      -- Format 1 says "sealed" for "uploaded", and may have run some of the jobs with no driver.
      call('HINCRBY', key, 'drivers', 1 + call('HDEL', key, 'sealed'))
    end
  end
end

for _, batch in ipairs(call('SMEMBERS', drives)) do
  local f = call('HMGET', P .. 'batch:' .. batch, 'driver', 'cancelled', 'drive', 'id', 'tenant', 'drivers',
    'max_sessions')
  if f[1] == worker and not f[2] then
    replies[#replies + 1] = named({
      batch = batch, drive = f[3], id = f[4], tenant = f[5], taken_over = f[6] ~= '1', max_sessions = tonumber(f[7]),
    })
  else
    call('SREM', drives, batch)
  end
end
return replies
