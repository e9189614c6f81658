-- ARGV: scope key. A job has been rejected because the scope's container is gone.
local key = P .. 'scope:' .. ARGV[2]
allow_oom()
return call('HEXISTS', key, 'ran') == 1 and call('HSET', key, 'seen', 1) or 0
