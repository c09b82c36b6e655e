-- Sets or clears a server's drain mark. "meta" keeps a copy of all, against eviction.
-- Arguments: server, mark (0: none).

if ARGV[4] == '0' then
  call('HDEL', prefix .. 'drain', lib.servers(ARGV[3]))
else
  lib.index('HSET', 'drain', lib.servers(ARGV[3]), ARGV[4])
end

call('HSET', KEYS[1], 'drain', table.concat(call('HGETALL', prefix .. 'drain'), '\n'))
lib.publish(lib.item('S', 0, lib.hex(NO_HASH), 0))

return {}
