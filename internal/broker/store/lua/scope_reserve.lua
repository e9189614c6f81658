-- ARGV: worker, a JSON object from each of its sandboxes to what it offers of that.
-- Returns the keys of scopes that are away on its engines, which no other worker will now resume.
local worker, served, reserved = ARGV[2], cjson.decode(ARGV[3]), {}
insist()
for _, lane in ipairs(call('ZRANGE', P .. 'away', 0, 16 * CHUNK)) do
  local key = P .. 'scope:' .. lane
  local f = call('HMGET', key, 'sandbox', 'engine', 'taker')
  local free = not f[3] or f[3] == worker or call('EXISTS', P .. 'worker:' .. f[3]) == 0
  if free and f[1] and served[f[1]] and served[f[1]].engine == f[2] then
    call('HSET', key, 'taker', worker)
    reserved[#reserved + 1] = lane
    if #reserved == CHUNK then break end
  end
end
return reserved
