-- ARGV: ref, worker, token, then the id, stream and data of each chunk.
local job = claimed(ARGV[2], ARGV[3], ARGV[4])
if not job then return 0 end
for i = 5, #ARGV, 3 do
  -- A chunk that is sent again fails on its id.
  redis.pcall('XADD', P .. 'output:' .. job.ref, ARGV[i], ARGV[i + 1], ARGV[i + 2])
  use_room(#ARGV[i + 2])
end
notify(job, OUTPUT)
return 1
