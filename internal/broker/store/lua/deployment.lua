-- ARGV: the identity to take if there is none.
allow_oom()
call('HSETNX', STATE, 'deployment', ARGV[2])
return call('HGET', STATE, 'deployment')
