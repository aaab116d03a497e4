-- ARGV: a secret for when there is none, and its lifetime in ms. Returns the one that stands, renewed.
local secret = redis.call('GET', KEYS[1])
if secret and secret ~= '' then
  redis.pcall('PEXPIRE', KEYS[1], ARGV[2])
  return secret
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return ARGV[1]
