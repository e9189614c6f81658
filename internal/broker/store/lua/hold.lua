-- Takes or renews a lock for so many milliseconds, unless another has it. Zero gives it up.
local lock, holder, ttl = KEYS[1], ARGV[1], tonumber(ARGV[2])
if (redis.call('GET', lock) or holder) ~= holder then return 0 end
if ttl > 0 then redis.call('SET', lock, holder, 'PX', ttl) else redis.call('DEL', lock) end
return 1
