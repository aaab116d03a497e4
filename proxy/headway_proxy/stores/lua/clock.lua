-- The fleet's time is this server's plus a shift in microseconds. The key holds "<server's id> <shift>".
-- ARGV: the key's lifetime in ms; then, to take over from another server, this one's id and a new shift.
-- Returns {seconds, microseconds, shift, this server's id if the shift was made for another, or else ''}.
local info = redis.pcall('INFO', 'server') -- Where it is forbidden, all servers pass for one.
local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or '0'
local owner, shift = string.match(tostring(redis.pcall('GET', KEYS[1])), '^(%x+) (%-?%d+)$')
if not owner or #shift > 17 then
  owner, shift = server, '0'
elseif owner ~= server and ARGV[2] == server then
  owner, shift = server, ARGV[3]
end
redis.pcall('SET', KEYS[1], owner .. ' ' .. shift, 'PX', ARGV[1]) -- A full server still tells the time.
local time = redis.call('TIME')
return {time[1], time[2], shift, owner == server and '' or server}
