-- Every script starts with the files of this folder, in order, after the
-- constants that scripts.go declares. ARGV[1] is the instance's key prefix.
local call = redis.call
local P = ARGV[1]
local STATE = P .. 'state'

-- Milliseconds on Redis's clock, with a fraction. Never join it to a string
-- with "..", which keeps only 14 digits.
local time = call('TIME')
local now = time[1] * 1000 + time[2] / 1000

local function micros(ms) return math.ceil(ms * 1000) end

local function setting(name)
  return tonumber(call('HGET', STATE, name)) or DEFAULTS[name]
end

-- A Redis that is out of memory lets a script go on once it has deleted anything.
-- The steps that finish accepted work must get through, since they free memory.
local function insist() call('DEL', P .. 'nothing') end

-- Adds to a counter that is absent at zero.
local function count(key, field, by)
  if call('HINCRBY', key, field, by) <= 0 then call('HDEL', key, field) end
end

-- Returns a job's head with its changing fields. A marker has no head.
local function load(ref)
  local key = P .. 'job:' .. ref
  local f = call('HMGET', key, 'state', 'head', 'at', 'deadline', 'queue', 'lane', 'routed', 'revision',
    'holder', 'token', 'attempt', 'pure', 'started', 'ran', 'cancel', 'watchers')
  if not f[1] then return nil end
  local job = f[2] and cjson.decode(f[2]) or {}
  job.ref, job.key, job.state, job.at, job.deadline = ref, key, f[1], tonumber(f[3]), tonumber(f[4])
  job.queue, job.lane, job.routed, job.revision, job.holder, job.token = f[5], f[6], f[7], f[8], f[9], f[10]
  job.attempt, job.pure, job.started, job.ran = tonumber(f[11]) or 1, f[12] == '1', f[13], f[14]
  job.cancel, job.watchers = f[15], f[16]
  return job
end

-- Returns the job only while the claim on it stands. This fences off a worker
-- that was declared dead.
local function claimed(ref, worker, token)
  local job = load(ref)
  if job and job.state == 'running' and job.holder == worker and job.token == token then return job end
end

local function notify(job, kind, text)
  for watcher in string.gmatch(job.watchers or '', '%S+') do
    call('PUBLISH', P .. 'to:' .. watcher, kind .. job.ref .. (text or ''))
  end
end

local function add_watcher(job, watcher)
  if string.find(job.watchers or '', watcher, 1, true) then return end
  job.watchers = (job.watchers or '') .. ' ' .. watcher
  call('HSET', job.key, 'watchers', job.watchers)
end

-- How many more bytes of jobs Redis may take before results would be short of
-- room. INFO is slow, so the answer is reused for a moment.
local function room(size)
  local f = call('HMGET', STATE, 'room', 'room_at')
  if f[1] and size < INLINE_BYTES and math.abs(now - f[2]) < 100 then return tonumber(f[1]) end
  local info, left = redis.pcall('INFO', 'memory'), 2 ^ 50
  local most = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  if most > 0 then left = math.floor(most * 0.6) - string.match(info, 'used_memory:(%d+)') end
  redis.pcall('HSET', STATE, 'room', left, 'room_at', now)
  return left
end
