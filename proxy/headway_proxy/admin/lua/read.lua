-- KEYS as for write.lua. ARGV: the epoch and the last change that the caller knows, and the most to return.
-- Returns {epoch, the last change returned, {rows}, {marks}}.
local rows, marks, changes, _, head = unpack(KEYS)
local epoch, latest = unpack(redis.call('HMGET', head, 'epoch', 'changes'))
-- A list that was made anew, or lost changes in a failover, is read from its start.
local known = epoch == ARGV[1] and tonumber(ARGV[2]) <= (tonumber(latest) or 0) and ARGV[2] or '0'
local runs = redis.call('ZRANGEBYSCORE', changes, '(' .. known, '+inf', 'LIMIT', 0, ARGV[3])
if #runs == 0 then return {epoch or '', known, {}, {}} end
return {
  epoch or '',
  redis.call('ZSCORE', changes, runs[#runs]),
  redis.call('HMGET', rows, unpack(runs)),
  redis.call('HMGET', marks, unpack(runs)),
}
