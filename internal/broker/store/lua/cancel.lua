-- ARGV: refs. Returns how many of the jobs exist.
allow_oom()
local found = 0
for i = 2, #ARGV do
  local job = load(ARGV[i])
  if job then
    found = found + 1
    cancel(job)
  end
end
return found
