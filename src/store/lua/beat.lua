-- Says that a worker is alive, and proves that its connection can write.
-- Arguments: worker.

lib.index('ZADD', 'workers', now + NGX_MCP_LEASE_TIME, ARGV[3])
call('ZREMRANGEBYSCORE', prefix .. 'workers', '-inf', now)

return {}
