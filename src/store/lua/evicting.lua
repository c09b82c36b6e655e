-- Arguments: the key of a session that was claimed.
-- Returns: 1 while the claim, or the DELETE after it, is pending.

local r = lib.read(ARGV[3])

local pending = call('ZSCORE', prefix .. 'claims', ARGV[3])
  or r and call('ZSCORE', prefix .. 'orphans:' .. r.server, lib.pending_key(ARGV[3], r.generation))

return { pending and 1 or 0 }
