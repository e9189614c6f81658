-- ARGV: ref, worker, token. Requeues a job for a worker that reads its format, or has the sandbox
-- revision that it was routed under. Returns 0 if the caller must write the result itself.
local job = claimed(ARGV[2], ARGV[3], ARGV[4])
if not job then return 1 end
if job.cancel or job.scope_key and call('HEXISTS', P .. 'scope:' .. job.scope_key, 'warm') == 1 then return 0 end
local all, able = offers(job.sandbox), {}
local too_new = job.v > all[job.holder].format
if not too_new and all[job.holder].revision == job.revision then return 0 end
for worker, offer in pairs(all) do
  if offer.slots > 0 and offer.format >= job.v and (too_new or offer.revision == job.revision) then able[#able + 1] = worker end
end
if #able == 0 and not too_new then return 0 end
unclaim(job)
if job.scope_key then disown(job.scope_key) end
if #able == 0 then
  park(job, 'unread')
  return 1
end
local worker = able[time[2] % #able + 1]
if job.scope_key then own(job, worker) end
dispatch(job, false, worker)
return 1
