-- What has happened to each scope, for people to read.

local HISTORY_LINES = 100

-- A scope's history lasts as long as its latest result.
local function add_to_history(scope_key, line)
  local key = P .. 'history:' .. scope_key
  if call('LPUSH', key, line) > HISTORY_LINES then call('LTRIM', key, 0, HISTORY_LINES - 1) end
  call('PEXPIRE', key, setting('result_ttl'))
end

local function count_in_stats(field)
  local key = P .. 'stats:' .. math.floor(now / STATS_INTERVAL)
  if call('HINCRBY', key, field, 1) == 1 then call('PEXPIRE', key, STATS_TTL) end
end

-- Records that a scope's container has gone. An unintended ending also counts as a loss.
local function note_ending(ending)
  ending.v, ending.at = FORMAT, math.floor(now)
  local line = cjson.encode(ending)
  add_to_history(ending.key, line)
  if ending.why == 'closed' or ending.why == 'idle' or ending.why == 'expired' then return end
  count_in_stats('sessions_lost')
  call('LPUSH', P .. 'losses', line)
  call('LTRIM', P .. 'losses', 0, RECENT_JOBS - 1)
  call('PEXPIRE', P .. 'losses', BATCH_TTL)
end

-- Records the ending on behalf of a worker that has gone.
local function note_worker_lost(scope_key)
  local f = call('HMGET', P .. 'scope:' .. scope_key, 'ran', 'owner', 'tenant', 'sandbox', 'identity')
  if not (f[1] and f[2]) then return end
  note_ending({key = scope_key, why = 'worker_lost', worker = f[2], tenant = f[3], sandbox = f[4], identity = cjson.decode(f[5])})
end
