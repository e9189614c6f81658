-- ARGV: the caller's interval in ms.
sweep(tonumber(ARGV[2]))
return 1
