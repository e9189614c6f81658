-- ARGV: sandbox. Returns 1 if more jobs are parked than one script should route.
allow_oom()
return call('EXISTS', P .. 'offers:' .. ARGV[2]) == 1 and unpark(ARGV[2]) and 1 or 0
