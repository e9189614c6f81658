-- Stores args.results of the worker's claims. Returns 1 for each that is the one that is stored.
-- They add to their tenants' usage together, which takes fewer commands.
local spending = {}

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
  spending[job.tenant] = spending[job.tenant] or {}
  local total = spending[job.tenant]
  for name, amount in pairs(entry.spent) do total[name] = (total[name] or 0) + amount end
  return true
end

local stored = {}
for i, entry in ipairs(args.results) do stored[i] = store(entry) and 1 or 0 end
for tenant, spent in pairs(spending) do spend(tenant, spent) end
return stored
