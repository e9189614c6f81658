-- ARGV: scope key, the worker that has removed its container (or "" if it had no owner).
local key = P .. 'scope:' .. ARGV[2]
if (call('HGET', key, 'owner') or '') ~= ARGV[3] then return 0 end
call('HDEL', key, 'ran')
if call('EXISTS', P .. 'lane:' .. ARGV[2]) == 0 then disown(ARGV[2]) end
return 1
