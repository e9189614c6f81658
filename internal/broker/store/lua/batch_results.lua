-- ARGV: batch, first index, most results, size after which to stop. Returns nil for an unknown batch.
local key, results, size = P .. 'batch:' .. ARGV[2], {}, 0
if call('HEXISTS', key, 'detached') == 0 then return nil end
while #results < tonumber(ARGV[4]) and size < tonumber(ARGV[5]) do
  local result = call('HGET', key .. ':results', ARGV[3] + #results)
  -- A job that repeats an earlier one has that one's index in place of a result.
  if result and string.sub(result, 1, 1) ~= '{' then result = call('HGET', key .. ':results', result) end
  if not result then break end
  results[#results + 1], size = result, size + #result
end
return results
