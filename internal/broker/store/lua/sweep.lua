-- ARGV: the caller's interval in ms.
allow_oom()
sweep(tonumber(ARGV[2]))
return 1
