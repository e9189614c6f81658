-- What has happened to each scope, for people to read.

local HISTORY_LINES = 100

-- A scope's history lasts as long as its latest result.
local function add_to_history(lane, line)
  local key = P .. 'history:' .. lane
  if call('LPUSH', key, line) > HISTORY_LINES then call('LTRIM', key, 0, HISTORY_LINES - 1) end
  call('PEXPIRE', key, setting('result_ttl'))
end

local function count_in_stats(field)
  local key = P .. 'stats:' .. math.floor(now / STATS_INTERVAL)
  if call('HINCRBY', key, field, 1) == 1 then call('PEXPIRE', key, STATS_TTL) end
end

-- Notes that a scope's container has gone. One that nobody meant to end is a loss.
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

-- For a scope whose worker can no longer say so itself.
local function note_worker_lost(lane)
  local f = call('HMGET', P .. 'scope:' .. lane, 'ran', 'owner', 'tenant', 'sandbox', 'identity')
  if not (f[1] and f[2]) then return end
  note_ending({key = lane, why = 'worker_lost', worker = f[2], tenant = f[3], sandbox = f[4], identity = cjson.decode(f[5])})
end
