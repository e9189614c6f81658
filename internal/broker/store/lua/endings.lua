-- ARGV: a JSON list of the scopes whose containers a worker has removed.
for _, ending in ipairs(cjson.decode(ARGV[2])) do note_ending(ending) end
return 1
