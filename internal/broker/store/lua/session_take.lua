-- Gives a worker a new term for each session that is away on its engines, or was handed over to it, but for those
-- of args.resuming. Each stays away until the worker has resumed and reported it.
-- Returns those sessions, and the containers and saved files that it is to discard. It has removed args.removed.
-- Returns nil if the worker is not a member, or if what Redis has may be out of date.
local worker, reply, engines = args.worker, {sessions = {}, containers = {}, saved = {}}, {}
if call('EXISTS', P .. 'worker:' .. worker) == 0 or not knows_all_sessions() then return nil end
allow_oom()
for _, key in ipairs(call('ZRANGE', P .. 'away', 0, -1)) do
  local session = load_session(key)
  local offer = args.served[session.sandbox or '']
  local here = offer and (offer.engine == session.engine or offer.former_engine == session.engine)
  local its_own = session.owner == worker or here and not session.owner
  if session.state == 'away' and its_own and not args.resuming[key] then
    session.owner, session.worker = worker, worker
    session.term, session.version = math.max(math.floor(now), session.term + 1), 0
    save_session(session)
    session.expires = lease_end(session)
    table.insert(reply.sessions, cjson.encode(session))
    if #reply.sessions == CHUNK then break end
  end
end

for _, name in ipairs(args.removed) do call('HDEL', P .. 'discard', name) end
for _, offer in pairs(args.served) do engines[offer.engine], engines[offer.former_engine or ''] = true, true end
local listed = call('HGETALL', P .. 'discard')
for i = 1, #listed, 2 do
  local name, engine = listed[i], listed[i + 1]
  if string.sub(name, 1, 1) == '[' then
    local offer = args.served[cjson.decode(name)[1]]
    if offer and offer.engine == engine then table.insert(reply.saved, name) end
  elseif engines[engine] then
    table.insert(reply.containers, name)
  end
end
return named(reply)
