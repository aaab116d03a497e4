-- Further ARGV: 1 to reserve despite halts, then a counter and its limit (-1 for none) for each quota.
create_if_missing()
local reserved, counts = ARGV[6] == '1' or head[5] ~= '1', {}
for at = 7, #ARGV, 2 do
  local count, limit = tonumber(redis.call('HGET', key, 'count:' .. ARGV[at])) or 0, tonumber(ARGV[at + 1])
  counts[#counts + 1] = count
  reserved = reserved and (limit < 0 or count < limit)
end
if reserved then
  for index = 1, #counts do
    counts[index] = redis.call('HINCRBY', key, 'count:' .. ARGV[5 + 2 * index], 1)
  end
end
if redis.call('PTTL', key) < tonumber(ARGV[5]) then redis.call('PEXPIRE', key, ARGV[5]) end
return {news(), reserved and 1 or 0, counts}
