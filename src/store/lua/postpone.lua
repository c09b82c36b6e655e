-- Puts off a pending delete, because a call is still running there.
-- Arguments: the pending delete's key, for how long.

local r = lib.read_pending(ARGV[3])

return { r and lib.raise('orphans:' .. r.server, true, { now + ARGV[4], ARGV[3] }) or 0 }
