-- ARGV: worker, why.
remove_worker(ARGV[2], ARGV[3], false)
return 1
