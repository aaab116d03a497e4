-- Further ARGV: the entry, 1 if the run then has halts, and a snapshot of the state before it or ''.
-- Appends only if the caller has seen every entry; otherwise it returns those it has missed.
create_if_missing()
if starts_over or entries ~= known then return news() end
redis.call('HSET', key, 'entries', entries + 1, 'entry:' .. (entries + 1), ARGV[6], 'has_halts', ARGV[7])
if ARGV[8] ~= '' then redis.call('HSET', key, 'snapshot', ARGV[8], 'snapshot_at', entries) end
redis.call('HDEL', key, 'entry:' .. (entries + 1 - KEPT_ENTRIES))
redis.call('PEXPIRE', key, ARGV[5])
return false
