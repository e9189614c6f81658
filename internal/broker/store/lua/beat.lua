-- The heartbeat. Reconciles Redis with args.holdings, the worker's real state, since replies and notices
-- can be lost. Returns nil if the worker is not a member, or else the fields of Go's BeatReply.
local worker, key, has = args.worker, P .. 'worker:' .. args.worker, args.holdings
local f = call('HMGET', key, 'liveness', 'sandboxes')
if not f[1] then return nil end
allow_oom()
call('ZADD', P .. 'workers', now + f[1], worker)
call('HSET', key, 'record', args.record)

local reply, held = {stop = {}, differ = {}, awaited = {}}, call('HGETALL', P .. 'held:' .. worker)
for i = 1, #held, 2 do
  local ref, token = held[i], held[i + 1]
  if has.claims[token] ~= ref and tonumber(token) <= has.settled then
    local job = claimed(ref, worker, tonumber(token))
    if job then
      recover(job, 'worker ' .. worker .. ' lost touch with Redis', false)
    else
      call('HDEL', P .. 'held:' .. worker, ref)
    end
  end
end
for token, ref in pairs(has.claims) do
  local job = call('HMGET', P .. 'job:' .. ref, 'holder', 'token', 'cancel')
  if job[1] ~= worker or job[2] ~= token or job[3] then table.insert(reply.stop, tonumber(token)) end
end

local function has_waiting_job(session_key)
  local refs = call('LRANGE', jobs_key(session_key), 0, 1)
  return #refs > 1 or call('HEXISTS', P .. 'held:' .. worker, refs[1]) == 0
end

local function compare(session_key, stamp)
  local session = load_session(session_key)
  local held_here = is_held(session) and session.owner == worker
  if stamp then
    reply.extended = reply.extended or session.extended ~= nil
    local same = held_here and stamp.epoch == session.epoch and stamp.term == session.term and
      stamp.version == session.version
    if not same or session.extended then table.insert(reply.differ, session_key) end
  elseif held_here then
    table.insert(reply.differ, session_key)
  end
  if session.owner ~= worker then return end
  local handed_here = has.draining and session.state == 'away' and session.saved
  if handed_here and session.engine ~= offers(session.sandbox)[worker].engine then
    leave_session(session) -- it was handed over just before the drain began
  elseif call('EXISTS', jobs_key(session_key)) == 0 then
    unplace(session)
  elseif not (has.draining and has_container(session) and session.grace) then
    reply.busy = true
    if held_here and not session.lease and has_waiting_job(session_key) then table.insert(reply.awaited, session_key) end
  end
end
for session_key, stamp in pairs(has.sessions) do compare(session_key, stamp) end
for _, sandbox in ipairs(cjson.decode(f[2])) do
  for _, session_key in ipairs(call('SMEMBERS', owned_key(worker, sandbox))) do
    if not has.sessions[session_key] then compare(session_key) end
  end
end

reply.generation, reply.peers = hear(worker, args.told), call('ZRANDMEMBER', P .. 'workers', 64)
for sandbox, room in pairs(has.room) do
  if call('EXISTS', room_key(sandbox)) == 1 and knows_all_sessions() then give_room(worker, sandbox, room) end
end

end_redirections()
sweep(args.interval_ms)
local keys = {P .. 'held:' .. worker}
for i, priority in ipairs(PRIORITIES) do keys[i + 1] = P .. 'turns:@' .. worker .. ':' .. priority end
if call('EXISTS', unpack(keys)) > 0 then reply.busy = true end
reply.batches = call('EXISTS', P .. 'batches:undriven', P .. 'drives:' .. worker) > 0
if call('EXISTS', P .. 'away', P .. 'discard') > 0 then
  reply.left_behind = reply.generation .. ':' .. (call('HGET', STATE, 'left_behind') or 0)
end
return named(reply)
