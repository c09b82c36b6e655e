-- Claims a session for the reaper, as a drain with "move" does, or withdraws the claim.
-- Arguments: key, 1 to claim or 0.

if ARGV[4] == '1' then
  lib.claim({ ARGV[3] }, NGX_MCP_REASON_DRAINED)
else
  call('ZREM', prefix .. 'claims', ARGV[3])
end

return {}
