-- Further ARGV: 1 to reserve despite halts, then each counter and its limit (-1 for none).
-- Returns {news, 1 if reserved or 0, a count for each counter}, or {news, 2} for "ask again": a caller must
-- show that it can read a run before it changes anything in it.
if starts_over and entries > 0 then return {news(), 2} end
local reserved, reply = ARGV[6] == '1' or head[5] ~= '1', {news(), 0}
for at = 7, #ARGV, 2 do
  local count, limit = count_in(redis.call('HGET', key, 'count:' .. ARGV[at])), tonumber(ARGV[at + 1])
  if not count then return corrupt('counter') end
  reply[#reply + 1] = count
  reserved = reserved and (limit < 0 or count < limit)
end
create_if_missing()
if reserved then
  reply[2] = 1
  for index = 3, #reply do
    reply[index] = redis.call('HINCRBY', key, 'count:' .. ARGV[1 + 2 * index], 1)
  end
end
if redis.call('PTTL', key) < tonumber(ARGV[5]) then redis.call('PEXPIRE', key, ARGV[5]) end
return reply
