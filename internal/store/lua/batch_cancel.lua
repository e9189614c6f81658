-- ARGV: batch. Returns -1 for an unknown batch, and 1 if there is more to do.
local batch, key = ARGV[2], P .. 'batch:' .. ARGV[2]
if call('EXISTS', key, key .. ':live') == 0 then return -1 end
insist()
local f = call('HMGET', key, 'v', 'ended')
if f[1] and not f[2] then call('HSET', key, 'cancelled', 1) end
local steps = 0
for _, ref in ipairs(call('SMEMBERS', key .. ':live')) do
  local job = load(ref)
  if job and not job.cancel then
    -- Each job of a detached batch that ends settles a chunk of the others.
    steps = steps + (job.index and job.state ~= 'running' and CHUNK / 4 or 1)
    cancel(job)
    if steps >= 4 * CHUNK then return 1 end
  end
end
return top_up(batch) and 1 or 0
