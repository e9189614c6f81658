-- ARGV: the identity to take if there is none.
insist()
call('HSETNX', STATE, 'deployment', ARGV[2])
return call('HGET', STATE, 'deployment')
