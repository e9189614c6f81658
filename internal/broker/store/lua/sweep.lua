-- ARGV: the caller's interval in ms.
insist()
sweep(tonumber(ARGV[2]))
return 1
