-- Stores args.results of the worker's claims. Returns 1 for each that is the one that is stored.
local function store(entry)
  local job, result = load(entry.ref), attached(entry.result)
  if not job or job.holder ~= args.worker or job.token ~= entry.token then return false end
  -- The same call, sent again after its reply was lost, or one that came too late.
  if job.state ~= 'running' then return call('HGET', job.key, 'result') == result end
  job.state_lost = entry.state_lost
  if job.state_lost and job.scope_key then
    -- The result reports a loss that only Redis knew of.
    local session = P .. 'scope:' .. job.scope_key
    call('HDEL', session, 'forgot')
    if entry.status == 'rejected' and call('HGET', session, 'state') == 'lost' then call('HDEL', session, 'untold') end
  end
  finish(job, entry.status, result, entry.run_ms)
  return true
end

local stored = {}
for i, entry in ipairs(args.results) do stored[i] = store(entry) and 1 or 0 end
return stored
