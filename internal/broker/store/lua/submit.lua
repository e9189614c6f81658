-- ARGV: watcher, tenant's limit, ms already waited, then head, metadata and body of each job.
-- Returns a word and a number for each job, up to the first that is refused.
local watcher, tenant_limit, replies = ARGV[2], tonumber(ARGV[3]), {}

local function submit(head, meta, body)
  local job = cjson.decode(head)
  local digest = call('HGET', P .. 'job:' .. job.ref, 'digest')
  if digest then
    if digest ~= job.digest then return 'conflict', 0 end
    return 'known', 0
  end
  local why, limit = refusal(job, tenant_limit)
  if why then return why, limit end
  job.at, job.watchers = now - ARGV[4], watcher
  accept(job, head, meta, body)
  if job.batch and call('HEXISTS', P .. 'batch:' .. job.batch, 'cancelled') == 1 then cancel(job) end
  return 'accepted', micros(job.deadline - now)
end

for i = 5, #ARGV, 3 do
  local word, number = submit(ARGV[i], ARGV[i + 1], ARGV[i + 2])
  replies[#replies + 1] = {word, number}
  if word ~= 'accepted' and word ~= 'known' then break end
end
return replies
