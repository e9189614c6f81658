-- ARGV: batch, upload, index of the first entry, their size, "1" to seal, then three values for each:
-- a job's head, metadata and body, or "", a status and a result.
local batch, key, first, size = ARGV[2], P .. 'batch:' .. ARGV[2], tonumber(ARGV[4]), tonumber(ARGV[5])
local f = call('HMGET', key, 'detached', 'total', 'tenant', 'v')
if f[1] ~= ARGV[3] or tonumber(f[2]) < first then return {'replaced', 0} end
if tonumber(f[2]) == first then -- or else this call is a repeat
  -- The other half of the quota is for results.
  local quota = math.floor(setting('max_stored') / 2)
  call('DEL', P .. 'shares')
  if past_share(f[3], size, quota) then return {'stored', quota} end
  if room(size) < size then return {'memory', 0} end
  for i = 7, #ARGV, 3 do
    if ARGV[i] == '' then
      keep_result(key, first + (i - 7) / 3, ARGV[i + 1], ARGV[i + 2])
    else
      local job = cjson.decode(ARGV[i])
      call('RPUSH', key .. ':todo', ARGV[i], ARGV[i + 1], ARGV[i + 2])
      call('HSETNX', key, 'sandbox', job.sandbox)
      if job.v > tonumber(f[4]) then call('HSET', key, 'v', job.v) end
      charge(key, job.size)
    end
  end
  call('HINCRBY', key, 'total', (#ARGV - 6) / 3)
  recount(key)
end
if call('HEXISTS', key, 'uploaded') == 1 then return {'accepted', 0} end
call('ZADD', P .. 'batches', ARGV[6] == '1' and '+inf' or now + UPLOAD_TTL, batch)
if ARGV[6] == '1' then
  call('HSET', key, 'uploaded', 1)
  call('SADD', P .. 'batches:open', batch)
  advance_batch(batch)
end
return {'accepted', 0}
