-- Wakes workers for new tasks. Runs without lib, in the same pipeline as the enqueues. ARGV:
-- prefix, the start of the message, then a queue and its number of new tasks, for each queue.
local P = ARGV[1]
for i = 3, #ARGV, 2 do
  local worker, sandbox = string.match(ARGV[i], '^@(.*):', #P + 1), string.match(ARGV[i], '^(.*):', #P + 1)
  local message, left = ARGV[2] .. ARGV[i], tonumber(ARGV[i + 1])
  if worker then redis.call('PUBLISH', P .. 'to:' .. worker, message) end
  while not worker and left > 0 do
    local idle = redis.call('SPOP', P .. 'idle:' .. sandbox)
    if not idle then break end
    left = left - redis.call('PUBLISH', P .. 'to:' .. idle, message)
  end
end
return 1
