-- ARGV: batch, drive, the scope key of one of its sessions whose state is gone.
local key = P .. 'batch:' .. ARGV[2]
if not driving(key, ARGV[3]) then return 0 end
allow_oom()
call('SADD', key .. ':broken', ARGV[4])
return 1
