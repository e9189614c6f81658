-- Does in a script what some Redis services and users may not: it uses keys that it has
-- not declared, from different shards, and publishes.
call('EXISTS', STATE, P .. 'workers', P .. 'sandboxes')
call('PUBLISH', P .. 'to:nobody', '')
return 1
