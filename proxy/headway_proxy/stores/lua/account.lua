-- A spend account, as `Account.apply` in accounts.py. Each amount is a pair: nanodollars, then tokens.
-- ARGV: the time and the end of a new reservation, in ms; the lifetime, and that of an unused account, in ms;
-- the holder; 1 to reserve; the order; the earlier hops; then the floor, the charge, what is added, what is
-- reserved, and the limit. Returns the fields of a `Balance`.
local key, now, own, order, hops, MOST = KEYS[1], tonumber(ARGV[1]), 'held:' .. ARGV[5], ARGV[7], ARGV[8], 2 ^ 52
local spent, added, reserved, ended, orders, is_held_earlier = {0, 0}, {0, 0}, {0, 0}, {own}, '', false
local function given(index, unit) return tonumber(ARGV[6 + 2 * index + unit]) end
local function written(pair) return string.format('%.0f %.0f', pair[1], pair[2]) end
local function has(text, part) return text ~= '' and string.find(text, part, 1, true) ~= nil end

local fields = redis.call('HGETALL', key)
for at = 1, #fields, 2 do
  local name, cost, tokens, lapses = fields[at], string.match(fields[at + 1], '^(%d+) (%d+) ?(%d*)$')
  local amount = cost and {tonumber(cost), tonumber(tokens)}
  if name == 'orders' then orders = fields[at + 1]
  elseif not amount then return redis.error_reply('CORRUPT the value at ' .. key .. ' is corrupt: bad amount')
  elseif name == 'spent' then spent = amount
  elseif name == 'added' then added = amount
  elseif (tonumber(lapses) or 0) <= now then ended[#ended + 1] = name
  elseif name ~= own then
    reserved = {reserved[1] + amount[1], reserved[2] + amount[2]}
    is_held_earlier = is_held_earlier or has(hops, string.sub(name, 6, 12))
  end
end

local has_room, is_used, is_repeat = true, false, order ~= '' and has(orders, ' ' .. order)
for unit = 1, 2 do
  spent[unit] = math.min(math.max(math.max(spent[unit], given(1, unit)) + given(2, unit), 0), MOST)
  added[unit] = math.min(added[unit] + (is_repeat and 0 or given(3, unit)), MOST)
  reserved[unit] = math.min(reserved[unit], MOST)
  local limit, taken = given(5, unit), spent[unit] + (is_held_earlier and 0 or reserved[unit])
  has_room = has_room and (limit == 0 or taken < limit + added[unit])
  is_used = is_used or spent[unit] > 0 or added[unit] > 0
end

if ARGV[3] ~= '0' then
  redis.call('HSET', key, 'spent', written(spent), 'added', written(added))
  for _, name in ipairs(ended) do redis.call('HDEL', key, name) end
  if order ~= '' and not is_repeat then
    redis.call('HSET', key, 'orders', string.sub(orders .. ' ' .. order, -2048))
  end
  if has_room and ARGV[6] == '1' and not is_held_earlier then
    redis.call('HSET', key, own, written({given(4, 1), given(4, 2)}) .. ' ' .. ARGV[2])
  end
  redis.call('PEXPIRE', key, is_used and ARGV[3] or ARGV[4])
end
return {spent[1], spent[2], added[1], added[2], reserved[1], reserved[2],
  has_room and 1 or 0, is_repeat and 1 or 0, is_held_earlier and 1 or 0}
