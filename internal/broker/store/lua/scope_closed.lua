-- ARGV: scope key, the worker that has removed its container (or "" if it had no owner), and
-- "1" if it was away instead: nobody will resume its container, which ends by itself.
local scope_key, key = ARGV[2], P .. 'scope:' .. ARGV[2]
local f = call('HMGET', key, 'owner', 'away')
-- Its worker's heartbeat may have given it up already.
if f[1] and (f[1] ~= ARGV[3] or (f[2] or '0') ~= ARGV[4]) then return 0 end
call('HDEL', key, 'ran', 'seen', 'created', 'lease', 'expires', 'container', 'grace')
if f[2] or call('EXISTS', P .. 'lane:' .. scope_key) == 0 then disown(scope_key) end
if f[2] then release_lane(scope_key) end
return 1
