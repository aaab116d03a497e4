-- Opens every script. A run is one hash, so it expires and moves between nodes as a whole.
-- ARGV: the format, the mark and entry count of the caller's copy, an epoch for a new run, its lifetime in ms.
local key, known_mark, known = KEYS[1], ARGV[2], tonumber(ARGV[3])
local head = redis.call('HMGET', key, 'format', 'epoch', 'entries', 'snapshot_at', 'has_halts')
if head[1] and head[1] ~= ARGV[1] then
  return redis.error_reply('FORMAT the run is stored in format ' .. head[1] .. '; this release reads ' .. ARGV[1])
end
-- The epoch tells a run from an earlier one of the same id that has expired.
local epoch, entries = head[2] or ARGV[4], tonumber(head[3]) or 0
-- A mark is the epoch and a hash of the copy's last entry. If that entry has been trimmed, or lost in a
-- failover, the copy cannot be continued.
local last_known = redis.call('HGET', key, 'entry:' .. known) or ''
local starts_over = known_mark ~= epoch .. redis.sha1hex(last_known)

local function create_if_missing()
  if head[1] then return end
  redis.call('HSET', key, 'format', ARGV[1], 'epoch', epoch)
  redis.call('PEXPIRE', key, ARGV[5])
end

-- What the caller lacks: {epoch, entry count, 1 if it must start over, snapshot or '', {entries}}.
local function news()
  local first, snapshot, missed = known + 1, '', {}
  if starts_over then
    first, snapshot = (tonumber(head[4]) or 0) + 1, redis.call('HGET', key, 'snapshot') or ''
  end
  for number = first, entries do
    missed[#missed + 1] = redis.call('HGET', key, 'entry:' .. number) or ''
  end
  return {epoch, entries, starts_over and 1 or 0, snapshot, missed}
end
