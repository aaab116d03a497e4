-- Further ARGV: the lost run's epoch, a snapshot of it, 1 if it has halts, then each counter and its count.
-- Writes it only if nothing has been written under its id since. Returns 1 if it did.
if entries > 0 then return 0 end
local number = known + KEPT_ENTRIES -- So far ahead that every cache starts over.
redis.call('HSET', key, 'format', ARGV[1], 'epoch', ARGV[6], 'entries', number, 'snapshot_at', number,
  'snapshot', ARGV[7], 'has_halts', ARGV[8])
for at = 9, #ARGV, 2 do redis.call('HSET', key, 'count:' .. ARGV[at], ARGV[at + 1]) end
redis.call('PEXPIRE', key, ARGV[5])
return 1
