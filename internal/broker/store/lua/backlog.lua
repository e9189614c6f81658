-- ARGV: sandboxes. Returns how many jobs wait in all the others. Then, for each: its workers, slots,
-- waiting jobs and the oldest one's age in ms, and how many of each priority any worker could take.
local replies = {tonumber(call('HGET', STATE, 'jobs')) or 0}
for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, -1)) do
  replies[1] = replies[1] - call('HLEN', P .. 'held:' .. worker)
end

for i = 2, #ARGV do
  local sandbox = ARGV[i]
  local f = call('HMGET', P .. 'sandbox:' .. sandbox, 'workers', 'slots')
  local reply = {tonumber(f[1]) or 0, tonumber(f[2]) or 0, call('ZCARD', P .. 'waiting:' .. sandbox), 0}

  local function consider(ref)
    local at = ref and call('HGET', P .. 'job:' .. ref, 'at')
    if at then reply[4] = math.max(reply[4], math.floor(now - at)) end
  end

  consider(call('LINDEX', P .. 'parked:' .. sandbox, 0))
  -- Session jobs are in no shared queue, so the next job to expire is sampled for them.
  consider(call('ZRANGE', P .. 'waiting:' .. sandbox, 0, 0)[1])
  for _, priority in ipairs(PRIORITIES) do
    local short, depth = sandbox .. ':' .. priority, 0
    for _, tenant in ipairs(call('SRANDMEMBER', P .. 'turns:' .. short, 4 * CHUNK)) do
      for _, part in ipairs({'outbox:', 'backlog:'}) do
        local key = P .. part .. short .. ':' .. tenant
        depth = depth + call('ZCARD', key)
        consider(call('ZRANGE', key, 0, 0)[1])
      end
    end
    reply[#reply + 1] = depth
  end
  replies[1], replies[i] = replies[1] - reply[3], reply
end
return replies
