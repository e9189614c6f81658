-- Detached batches, and results that no worker wrote.

local function unrun_result(job, meta, status, why)
  local waited = job.at and math.floor((now - job.at) * 1000) / 1000 or 0
  return '{"id":' .. cjson.encode(job.id) .. ',"status":"' .. status .. '","started":' .. (job.ran and 'true' or 'false') ..
    ',"error":' .. cjson.encode(why) .. ',"timing":{"queue_ms":' .. waited .. '},"sandbox":{"name":' ..
    cjson.encode(job.sandbox) .. '},"attempt":' .. (job.attempt or 1) .. (meta ~= '' and ',"metadata":' .. meta or '') .. '}'
end

local function charge(key, bytes)
  call('HINCRBY', key, 'bytes', bytes)
  count(STATE, 'stored', bytes)
end

local function tally(key, status)
  call('HINCRBY', key, 'n:' .. status, 1)
  call('HINCRBY', key, 'done', 1)
end

local function keep_result(key, index, status, result)
  call('HSET', key .. ':results', index, result)
  charge(key, #result)
  tally(key, status)
end

local function end_batch(batch, ttl)
  call('HSET', P .. 'batch:' .. batch, 'ended', math.floor(now))
  call('SREM', P .. 'batches:open', batch)
  call('ZADD', P .. 'batches', now + ttl, batch)
end

local function drop_batch(batch)
  local key = P .. 'batch:' .. batch
  call('ZREM', P .. 'batches', batch)
  call('SREM', P .. 'batches:open', batch)
  local bytes = tonumber(call('HGET', key, 'bytes')) or 0
  if bytes > 0 then count(STATE, 'stored', -bytes) end
  call('UNLINK', key, key .. ':todo', key .. ':results')
end

-- As many jobs as there are slots: a job's clock starts when it is admitted, so
-- one more could spend its whole timeout behind long jobs. A job that nobody
-- serves goes in alone, to expire, unless the whole fleet is away.
local function window(job)
  local slots = tonumber(call('HGET', P .. 'sandbox:' .. job.sandbox, 'slots')) or 0
  return slots > 0 and slots or call('EXISTS', P .. 'workers')
end

-- Admits a detached batch's next jobs or, once it is cancelled, gives them their
-- results. Returns true if it stopped only to keep the script short.
local function top_up(batch)
  local key = P .. 'batch:' .. batch
  local f = call('HMGET', key, 'sealed', 'ended', 'cancelled', 'limit', 'held_by')
  if not f[1] or f[2] then return false end
  local todo = key .. ':todo'
  for _ = 1, CHUNK do
    local head = call('LINDEX', todo, 0)
    if not head then
      if call('EXISTS', key .. ':live') == 0 then end_batch(batch, BATCH_TTL) end
      return false
    end
    local job = cjson.decode(head)
    if not f[3] then
      if call('ZCARD', key .. ':live') >= window(job) then return false end
      local why, limit = refusal(job, tonumber(f[4]))
      if setting('stored') > setting('max_stored') then why, limit = 'results', setting('max_stored') end
      if why then
        call('HSET', key, 'held_by', why, 'held_limit', limit)
        return false
      end
    end
    if f[5] then call('HDEL', key, 'held_by', 'held_limit') end
    local entry = call('LPOP', todo, 3)
    charge(key, -job.size)
    call('HINCRBY', key, 'unadmitted', -1)
    if f[3] then
      keep_result(key, job.index, 'cancelled', unrun_result(job, entry[2], 'cancelled', 'its batch was cancelled'))
    else
      job.at = now
      accept(job, head, entry[2], entry[3])
    end
  end
  return true
end
