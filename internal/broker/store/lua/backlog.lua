-- ARGV: sandbox. Returns its workers, slots, waiting jobs and the oldest one's age in ms,
-- then the depth of each priority's queue.
local sandbox, oldest = ARGV[2], 0
local f = call('HMGET', P .. 'sandbox:' .. sandbox, 'workers', 'slots')
local reply = {tonumber(f[1]) or 0, tonumber(f[2]) or 0, call('ZCARD', P .. 'waiting:' .. sandbox), 0}

local function consider(ref)
  local at = ref and call('HGET', P .. 'job:' .. ref, 'at')
  if at then oldest = math.max(oldest, now - at) end
end

consider(call('LINDEX', P .. 'parked:' .. sandbox, 0))
-- The next to expire stands in for the jobs of scopes, which have no common queue.
consider(call('ZRANGE', P .. 'waiting:' .. sandbox, 0, 0)[1])
for _, priority in ipairs(PRIORITIES) do
  local pending = asynq(queue_name(sandbox, priority), 'pending')
  reply[#reply + 1] = call('LLEN', pending)
  consider(call('LINDEX', pending, -1))
end
reply[4] = math.floor(oldest)
return reply
