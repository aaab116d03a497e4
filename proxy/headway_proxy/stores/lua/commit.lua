-- Further ARGV: 1 if the run then has halts; a snapshot or '', and the entries that it covers; the new entries.
-- Appends only if the caller has seen every entry; otherwise it returns those it has missed.
create_if_missing()
if starts_over or entries ~= known then return news() end
for at = 9, #ARGV do
  entries = entries + 1
  redis.call('HSET', key, 'entries', entries, 'entry:' .. entries, ARGV[at], 'has_halts', ARGV[6])
  redis.call('HDEL', key, 'entry:' .. (entries - KEPT_ENTRIES))
end
if ARGV[7] ~= '' then redis.call('HSET', key, 'snapshot', ARGV[7], 'snapshot_at', ARGV[8]) end
redis.call('PEXPIRE', key, ARGV[5])
return false
