-- A write, since a server that is full or read-only answers everything else.
return redis.call('SET', KEYS[1], 1, 'PX', 1000)
