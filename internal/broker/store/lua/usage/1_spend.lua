-- Adds to a tenant's usage for today. spent has the fields of Go's fleet.Spent.
local function spend(tenant, spent)
  local key = P .. 'usage:' .. math.floor(now / DAY)
  for name, amount in pairs(spent) do
    if amount > 0 then call('HINCRBYFLOAT', key, name .. ':' .. tenant, amount) end
  end
  call('PEXPIRE', key, USAGE_DAYS * DAY)
end
