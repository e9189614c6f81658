-- Adds args.spending, by tenant, unless the worker has sent args.number before.
local sent = P .. 'spent:' .. args.worker
if tonumber(call('GET', sent)) == args.number then return 0 end
allow_oom()
call('SET', sent, args.number, 'PX', BATCH_TTL)
for tenant, spent in pairs(args.spending) do spend(tenant, spent) end
return 1
