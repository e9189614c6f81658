-- Takes, renews or gives up the lock on args.fetch. Returns 0 if another worker has it.
local key = P .. 'fetching:' .. args.fetch
if (call('GET', key) or args.worker) ~= args.worker then return 0 end
call('DEL', key)
if args.life_ms > 0 then call('SET', key, args.worker, 'PX', args.life_ms) end
return 1
