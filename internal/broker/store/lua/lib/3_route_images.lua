-- Image affinity: a job is redirected to a worker that already has its image.

-- The longest wait for that worker, in ms. It is also capped at a quarter of the job's remaining time.
local MAX_REDIRECT_WAIT = 30000

-- True too while the worker is pulling it.
local function has_image(worker, job)
  return call('HEXISTS', P .. 'images:' .. job.sandbox .. ':' .. worker, job.image) == 1
end

local function load_of(worker, offer)
  local jobs = call('HLEN', P .. 'held:' .. worker)
  for _, priority in ipairs(PRIORITIES) do
    local line = '@' .. worker .. ':' .. priority .. ':'
    jobs = jobs + call('ZCARD', P .. 'outbox:' .. line) + call('ZCARD', P .. 'backlog:' .. line)
  end
  return jobs / offer.slots
end

-- Returns the least loaded worker that has the job's image, skipping any that already has a
-- job waiting for each slot.
local function least_busy_holder(job, for_scope)
  local best, least = nil, 2
  for other, offer in pairs(offers(job.sandbox)) do
    local able = offer.slots > 0 and offer.revision == job.revision and has_image(other, job)
    if able and for_scope then able = call('SCARD', owned_key(other, job.sandbox)) < offer.max_scopes end
    local busy = able and load_of(other, offer)
    if busy and busy < least then best, least = other, busy end
  end
  return best
end

-- Passes a job whose image this worker lacks to one that has it. Each job gets one such chance.
local function redirect(job, worker)
  if not job.image or has_image(worker, job) or call('HEXISTS', job.key, 'detoured') == 1 then return false end
  local best = least_busy_holder(job)
  if not best then return false end
  call('HSET', job.key, 'detoured', 1)
  call('ZADD', P .. 'detours', now + math.min(MAX_REDIRECT_WAIT, (job.deadline - now) / 4), job.ref)
  call('PEXPIRE', P .. 'detours', MARKER_TTL)
  dispatch(job, false, best)
  return true
end

-- Returns the jobs whose redirection has timed out to the shared queue.
local function end_redirections()
  for _, ref in ipairs(call('ZRANGEBYSCORE', P .. 'detours', '-inf', now, 'LIMIT', 0, CHUNK)) do
    call('ZREM', P .. 'detours', ref)
    local job = load(ref)
    if job and job.state == 'queued' and job.queue ~= queue_name(job.sandbox, job.priority) then
      leave_line(job)
      dispatch(job, true)
    end
  end
end

-- Returns a worker with a new scope's image and room for the scope, if this one lacks the image.
local function owner_with_image(job, worker)
  if not job.image or has_image(worker, job) then return nil end
  return least_busy_holder(job, true)
end
