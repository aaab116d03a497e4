-- Opens every script about a run. A run is one hash, so it expires and moves between nodes as a whole.
-- ARGV: the format, the cursor and entry count of the caller's cache, an epoch for a new run, its lifetime in ms.
-- A script that fails is not rolled back, so each one checks all that it reads before its first write.
local KEPT_ENTRIES = 64
local key, known_cursor, known = KEYS[1], ARGV[2], tonumber(ARGV[3])
local head = redis.call('HMGET', key, 'format', 'epoch', 'entries', 'snapshot_at', 'has_halts', 'entry:' .. known)

local function corrupt(what)
  return redis.error_reply('CORRUPT the value at ' .. key .. ' is corrupt: bad ' .. what)
end

-- Nil unless the field is absent or holds a count.
local function count_in(field)
  if not field or field == '0' then return 0 end
  return #field < 15 and tonumber(string.match(field, '^[1-9]%d*$')) or nil
end

if head[1] and head[1] ~= ARGV[1] then
  if not count_in(head[1]) then return corrupt('format') end
  return redis.error_reply('FORMAT ' .. key .. ' is stored in format ' .. head[1] .. '; this release reads ' .. ARGV[1])
end
if not (head[1] and head[2]) and redis.call('EXISTS', key) == 1 then return corrupt('format or epoch') end
-- The epoch tells a run from an earlier one of the same id that has expired.
local epoch, entries, snapshot_at = head[2] or ARGV[4], count_in(head[3]), count_in(head[4])
if not (entries and snapshot_at) or snapshot_at > entries or entries - snapshot_at > KEPT_ENTRIES then
  return corrupt('number of entries')
end
-- A cursor is the epoch and a hash of the cache's last entry. If that entry has been trimmed, or lost in a
-- failover, the cache cannot be continued.
local starts_over = known > entries or known_cursor ~= epoch .. redis.sha1hex(head[6] or '')
  or entries - known >= KEPT_ENTRIES

local function create_if_missing()
  if head[1] then return end
  redis.call('HSET', key, 'format', ARGV[1], 'epoch', epoch)
  redis.call('PEXPIRE', key, ARGV[5])
end

-- What the caller lacks: {} or {epoch, entry count, 1 if it must start over, snapshot or '', {entries},
-- the ms left to live, {if it must start over, each counter and its count}}.
local function news()
  if not starts_over and entries == known then return {} end
  local first, snapshot, missed, counts = known + 1, '', {}, {}
  if starts_over then
    -- A snapshot that has gone is sent as a byte that no decoder takes.
    first, snapshot = snapshot_at + 1, snapshot_at > 0 and (redis.call('HGET', key, 'snapshot') or '\193') or ''
    for _, field in ipairs(redis.call('HKEYS', key)) do
      if string.sub(field, 1, 6) == 'count:' then
        counts[#counts + 1] = string.sub(field, 7)
        counts[#counts + 1] = count_in(redis.call('HGET', key, field)) or 0
      end
    end
  end
  for number = first, entries do
    missed[#missed + 1] = redis.call('HGET', key, 'entry:' .. number) or ''
  end
  return {epoch, entries, starts_over and 1 or 0, snapshot, missed, redis.call('PTTL', key), counts}
end
