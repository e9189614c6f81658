-- ARGV: batch, which has been cancelled.
drop_batch(ARGV[2])
return 1
