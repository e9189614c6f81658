-- ARGV: worker, free slots, first token, "1" to take from the shared queues,
-- and a JSON object from each of the worker's sandboxes to its max_scopes and side_effects.
-- Returns whether jobs may be left, then the claims.
local worker, want, token, shared = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5] == '1'
if call('EXISTS', P .. 'worker:' .. worker) == 0 then return {0} end
insist()
local served, sources, reply, steps = cjson.decode(ARGV[6]), {'@' .. worker}, {1}, 0
if shared then
  for sandbox in pairs(served) do sources[#sources + 1] = sandbox end
end

-- A new scope goes to a worker with room for it before anyone evicts.
local function best_owner(sandbox)
  if call('SCARD', owned_key(worker, sandbox)) < served[sandbox].max_scopes then return worker end
  local best, most = worker, 0
  for other, offer in pairs(offers(sandbox)) do
    local free = offer.max_scopes - call('SCARD', owned_key(other, sandbox))
    if offer.slots > 0 and free > most then best, most = other, free end
  end
  return best
end

local function take(queue, ref)
  local job, task = load(ref), asynq(queue, 't:' .. ref)
  if not job or job.state ~= 'queued' or job.queue ~= queue then return call('DEL', task) end
  if expire_if_due(job) then return end
  local scope = {}
  if job.lane then
    local key = P .. 'scope:' .. job.lane
    scope = call('HMGET', key, 'owner', 'warm', 'ran')
    if not scope[1] then
      scope[1] = best_owner(job.sandbox)
      own(job, scope[1])
    end
    if scope[1] ~= worker then
      call('DEL', task)
      return dispatch(job)
    end
    call('HSET', key, 'token', token, 'used', math.floor(now))
  end
  local pure = not job.lane and not served[job.sandbox].side_effects
  call('ZREM', P .. 'waiting:' .. job.sandbox, ref)
  call('HSET', job.key, 'state', 'running', 'holder', worker, 'token', token, 'pure', pure and 1 or 0)
  call('HSET', P .. 'held:' .. worker, ref, token)
  call('HSET', task, 'state', 'active')
  call('LPUSH', asynq(queue, 'active'), ref)
  local stored = job.size <= INLINE_BYTES and call('HMGET', job.key, 'head', 'meta', 'body') or {call('HGET', job.key, 'head')}
  reply[#reply + 1] = {
    token, micros(now - job.at), job.attempt, pure and 1 or 0, scope[2] and 1 or 0, scope[3] and 1 or 0,
    task_message(queue, ref), job.routed, job.lane or '', job.revision, stored[1], stored[2] or '', stored[3] or '',
  }
  token, want = token + 1, want - 1
end

for _, priority in ipairs(PRIORITIES) do
  for turn = 1, #sources do
    local queue = queue_name(sources[(turn + time[2]) % #sources + 1], priority)
    while want > 0 and steps < CHUNK do
      local ref = call('RPOP', asynq(queue, 'pending'))
      if not ref then break end
      steps = steps + 1
      take(queue, ref)
    end
  end
end

if want > 0 and steps < CHUNK then reply[1] = 0 end
for i = 2, #sources do
  local idle = P .. 'idle:' .. sources[i]
  if reply[1] == 0 then
    call('SADD', idle, worker)
  else
    -- This worker may have been woken for a job that it had no slot for.
    call('SREM', idle, worker)
    if call('EXISTS', P .. 'waiting:' .. sources[i], idle) == 2 then wake(sources[i]) end
  end
end
return reply
