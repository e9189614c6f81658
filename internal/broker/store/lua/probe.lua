-- Tries what some managed Redis services and ACLs forbid in a script: using undeclared keys from
-- different shards, and publishing.
call('EXISTS', STATE, P .. 'workers', P .. 'sandboxes')
call('PUBLISH', P .. 'to:nobody', '')
return 1
