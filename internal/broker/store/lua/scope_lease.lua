-- ARGV: scope key, its worker, its lease, when that ends in ms (or "" after it has been idle),
-- its container, that container's engine, and its grace in ms. Returns 0 if the scope is not the worker's.
local key = P .. 'scope:' .. ARGV[2]
local f = call('HMGET', key, 'owner', 'away')
if f[1] ~= ARGV[3] or f[2] then return 0 end
allow_oom()
call('HDEL', key, 'expires', 'grace')
call('HSET', key, 'lease', ARGV[4], 'container', ARGV[6], 'engine', ARGV[7], 'warm', 1, 'ran', 1)
if ARGV[5] ~= '' then call('HSET', key, 'expires', ARGV[5], 'created', 1) end
if ARGV[8] ~= '0' then call('HSET', key, 'grace', ARGV[8]) end
return 1
