-- ARGV: worker, and "1" to take batches or "0" to give up those that it has.
-- Returns the batch, drive, id and tenant of each that it drives, and how many drivers it has had.
local worker, drives, replies = ARGV[2], P .. 'drives:' .. ARGV[2], {}
allow_oom()
if ARGV[3] ~= '1' or call('EXISTS', P .. 'worker:' .. worker) == 0 then
  release_batches(worker)
  return replies
end

for _, batch in ipairs(call('SRANDMEMBER', P .. 'batches:undriven', CHUNK)) do
  local key = P .. 'batch:' .. batch
  local f = call('HMGET', key, 'tenant', 'ended', 'cancelled', 'v')
  if not f[1] or f[2] or f[3] then
    call('SREM', P .. 'batches:undriven', batch)
  elseif tonumber(f[4]) <= NEWEST_FORMAT then
    -- One worker drives all of a tenant's batches, so that together they submit no more jobs than
    -- there are slots (a job's timeout runs while it is queued).
    local other = call('HGET', P .. 'drivers', f[1])
    if not other or other == worker or call('EXISTS', P .. 'drives:' .. other, P .. 'worker:' .. other) < 2 then
      call('HSET', P .. 'drivers', f[1], worker)
      call('PEXPIRE', P .. 'drivers', BATCH_TTL)
      call('SMOVE', P .. 'batches:undriven', drives, batch)
      call('HSET', key, 'uploaded', 1, 'driver', worker, 'drive', micros(now))
      -- For rolling upgrades: the first release's scripts would submit a "sealed" batch's jobs themselves.
      call('HINCRBY', key, 'drivers', 1 + call('HDEL', key, 'sealed'))
    end
  end
end

for _, batch in ipairs(call('SMEMBERS', drives)) do
  local f = call('HMGET', P .. 'batch:' .. batch, 'driver', 'cancelled', 'drive', 'id', 'tenant', 'drivers')
  if f[1] == worker and not f[2] then replies[#replies + 1] = {batch, f[3], f[4], f[5], f[6]} else call('SREM', drives, batch) end
end
return replies
