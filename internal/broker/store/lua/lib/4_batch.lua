-- Detached batches, and results that no worker wrote. A batch's job goes from
-- ":todo" to ":taken" when its driver reads it, and leaves that for ":results".

local function unrun_result(job, meta, status, why)
  local waited = job.at and math.floor((now - job.at) * 1000) / 1000 or 0
  return '{"id":' .. cjson.encode(job.id) .. ',"status":"' .. status .. '","started":' ..
    (job.ran and 'true' or 'false') ..
    ',"error":' .. cjson.encode(why) .. ',"timing":{"queue_ms":' .. waited .. '},"sandbox":{"name":' ..
    cjson.encode(job.sandbox) .. '},"attempt":' .. (job.attempt or 1) ..
      (meta ~= '' and ',"metadata":' .. meta or '') .. '}'
end

local function charge(key, bytes)
  call('HINCRBY', key, 'bytes', bytes)
  count(STATE, 'stored', bytes)
end

local function stored_by_tenant()
  local totals = {}
  for _, batch in ipairs(call('ZRANGE', P .. 'batches', 0, -1)) do
    local f = call('HMGET', P .. 'batch:' .. batch, 'tenant', 'bytes')
    if f[2] then totals[f[1]] = (totals[f[1]] or 0) + f[2] end
  end
  return totals
end

-- True if size more bytes would exceed both the overall quota and the tenant's equal share of it.
local function past_share(tenant, size, quota)
  if setting('stored') + size <= quota then return false end
  local key = P .. 'shares'
  if call('EXISTS', key) == 0 then -- per-tenant totals are computed on demand, and cached briefly
    for name, bytes in pairs(stored_by_tenant()) do call('HSET', key, name, bytes) end
    call('PEXPIRE', key, 500)
  end
  local own = call('HGET', key, tenant)
  return (tonumber(own) or 0) + size > quota / (call('HLEN', key) + (own and 0 or 1))
end

local function tally(key, status)
  call('HINCRBY', key, 'n:' .. status, 1)
  call('HINCRBY', key, 'done', 1)
end

-- Readers add "unadmitted", ":live" and "done" to get a batch's size, so a job that its driver holds counts as unadmitted.
local function recount(key)
  local f = call('HMGET', key, 'total', 'done')
  if f[1] then call('HSET', key, 'unadmitted', math.max(0, f[1] - (f[2] or 0) - call('ZCARD', key .. ':live'))) end
end

local function keep_result(key, index, status, result)
  if call('HSETNX', key .. ':results', index, result) == 0 then return end
  charge(key, #result)
  tally(key, status)
  recount(key)
end

local function dismiss_driver(batch)
  local key = P .. 'batch:' .. batch
  local worker = call('HGET', key, 'driver')
  if worker then call('SREM', P .. 'drives:' .. worker, batch) end
  call('SREM', P .. 'batches:undriven', batch)
  call('HDEL', key, 'driver', 'drive', 'held_by', 'held_limit')
end

local function end_batch(batch, ttl)
  dismiss_driver(batch)
  call('HSET', P .. 'batch:' .. batch, 'ended', math.floor(now))
  call('SREM', P .. 'batches:open', batch)
  call('ZADD', P .. 'batches', now + ttl, batch)
end

local function end_if_done(batch)
  local f = call('HMGET', P .. 'batch:' .. batch, 'uploaded', 'sealed', 'ended', 'total', 'done')
  if (f[1] or f[2]) and not f[3] and (tonumber(f[5]) or 0) >= tonumber(f[4]) then end_batch(batch, BATCH_TTL) end
end

local function drop_batch(batch)
  local key = P .. 'batch:' .. batch
  dismiss_driver(batch)
  call('ZREM', P .. 'batches', batch)
  call('SREM', P .. 'batches:open', batch)
  local f = call('HMGET', key, 'bytes', 'detached')
  if (tonumber(f[1]) or 0) > 0 then count(STATE, 'stored', -f[1]) end
  -- Without ":live", a job that is still being stopped cannot reach a later batch with this id.
  if f[2] then call('UNLINK', key .. ':live', key .. ':taken', key .. ':bodies', key .. ':broken', P .. 'shares') end
  call('UNLINK', key, key .. ':todo', key .. ':results')
end

-- True if this drive token is still the batch's, and the batch is not cancelled.
local function driving(key, drive)
  local f = call('HMGET', key, 'drive', 'cancelled')
  return f[1] == drive and not f[2]
end

local function taken_head(key, index) return call('ZRANGEBYSCORE', key .. ':taken', index, index)[1] end

-- Stores a job's final result, and deletes its body and record.
local function settle(key, index, status, result)
  local head = taken_head(key, index)
  if head then
    local job = cjson.decode(head)
    call('ZREM', key .. ':taken', head)
    call('HDEL', key .. ':bodies', 'meta:' .. index, 'body:' .. index)
    charge(key, -job.size)
    if call('HGET', P .. 'job:' .. job.ref, 'state') == 'done' then call('DEL', P .. 'job:' .. job.ref) end
  end
  keep_result(key, index, status, result)
end

-- Gives results to a cancelled batch's jobs that are not in the queue, whether or
-- not there is a worker. Returns true if it stopped only to keep the script short.
local function settle_cancelled(batch)
  local key, why, steps = P .. 'batch:' .. batch, 'its batch was cancelled', 0
  local in_queue = call('ZCARD', key .. ':live')
  for _, head in ipairs(call('ZRANGE', key .. ':taken', 0, in_queue + CHUNK - 1)) do
    local job = cjson.decode(head)
    local f = call('HMGET', P .. 'job:' .. job.ref, 'state', 'status', 'result')
    if f[1] == 'done' or not f[1] then
      local meta = call('HGET', key .. ':bodies', 'meta:' .. job.index)
      settle(key, job.index, f[2] or 'cancelled', f[3] or unrun_result(job, meta, 'cancelled', why))
      steps = steps + 1
    end
  end
  while steps < CHUNK do
    local entry = call('LPOP', key .. ':todo', 3)
    if not entry then
      end_if_done(batch)
      return false
    end
    local job = cjson.decode(entry[1])
    charge(key, -job.size)
    keep_result(key, job.index, 'cancelled', unrun_result(job, entry[2], 'cancelled', why))
    steps = steps + 1
  end
  return true
end

-- Moves an uploaded batch along: settles it if it is cancelled, asks for a driver if it has no live
-- one, and ends it if it is done. Returns true if there is more to do.
local function advance_batch(batch)
  local key = P .. 'batch:' .. batch
  local f = call('HMGET', key, 'uploaded', 'sealed', 'ended', 'cancelled', 'driver')
  if not (f[1] or f[2]) or f[3] then return false end
  if f[4] then return settle_cancelled(batch) end
  if not (f[5] and call('EXISTS', P .. 'worker:' .. f[5]) == 1) then
    if f[5] then dismiss_driver(batch) end
    if call('SADD', P .. 'batches:undriven', batch) == 1 then
      for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, -1)) do tell(worker, DRIVE .. batch) end
    end
  end
  end_if_done(batch)
  return false
end

local function release_batches(worker)
  for _, batch in ipairs(call('SMEMBERS', P .. 'drives:' .. worker)) do
    if call('HGET', P .. 'batch:' .. batch, 'driver') == worker then dismiss_driver(batch) end
    advance_batch(batch)
  end
  call('DEL', P .. 'drives:' .. worker)
end
