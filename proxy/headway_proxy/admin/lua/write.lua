-- KEYS: rows, marks, changes, expiries, head.
-- ARGV: now, the most runs, the keys' lifetime in ms, an epoch for a new list; then for each run
-- its id, expiry, rank, row, and mark or ''. A stored row opens with its rank, which is all digits.
local rows, marks, changes, expiries, head = unpack(KEYS)
local MOST_DROPPED = 2000
redis.call('HSETNX', head, 'epoch', ARGV[4])
for at = 5, #ARGV, 5 do
  local run, expiry, rank, row, mark = unpack(ARGV, at, at + 4)
  local known = redis.call('HGET', rows, run)
  if not known or string.sub(known, 1, #rank) <= rank then
    redis.call('HSET', rows, run, rank .. row)
    redis.call('ZADD', expiries, expiry, run)
  end
  if mark ~= '' then redis.call('HSET', marks, run, mark) end
  redis.call('ZADD', changes, redis.call('HINCRBY', head, 'changes', 1), run)
end
local surplus = math.max(redis.call('ZCOUNT', expiries, '-inf', ARGV[1]), redis.call('ZCARD', expiries) - ARGV[2])
if surplus > 0 then
  local gone = redis.call('ZRANGE', expiries, 0, math.min(surplus, MOST_DROPPED) - 1)
  redis.call('HDEL', rows, unpack(gone))
  redis.call('HDEL', marks, unpack(gone))
  redis.call('ZREM', changes, unpack(gone))
  redis.call('ZREM', expiries, unpack(gone))
end
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[3]) end
