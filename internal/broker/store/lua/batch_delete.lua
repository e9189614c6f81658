-- ARGV: batch, which has been cancelled or never ran, and the nonce that its upload
-- must have (or "" for any).
if ARGV[3] == '' or call('HGET', P .. 'batch:' .. ARGV[2], 'detached') == ARGV[3] then drop_batch(ARGV[2]) end
return 1
