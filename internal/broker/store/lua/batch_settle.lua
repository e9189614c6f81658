-- ARGV: batch, drive, then an index, a status and a result for each job. Returns 0 if the drive is over.
local key = P .. 'batch:' .. ARGV[2]
if not driving(key, ARGV[3]) then return 0 end
allow_oom()
for i = 4, #ARGV, 3 do settle(key, ARGV[i], ARGV[i + 1], ARGV[i + 2]) end
end_if_done(ARGV[2])
return 1
