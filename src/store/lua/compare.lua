-- Compares an edge's cached records with the stored ones, and takes note of
-- their use. It mends the indexes too, which Redis may have evicted.
-- Arguments: two for each record: its key, state, generation, revision and last
-- use, packed; and its server followed by its backend id, or "" if the edge
-- has changed it without Redis.
-- Returns: one string with a letter for each: s (same), o (the edge's is
-- older), w (the edge is to write it), or the reason's digit if it has ended.

local verdicts = {}

local function verdict(packed, identity)
  local key, state, generation, revision, offset = struct.unpack('>c32BI4I4i4', packed)
  local r = (state == NGX_MCP_RECORD_COPY and lib.read_pending or lib.read)(key)
  if not r then
    return 'w'
  elseif state == NGX_MCP_RECORD_COPY then
    lib.index_pending(key, r.server, now)
    return 's'
  elseif state == ENDED then
    return r.state == ENDED and 's' or 'w'
  elseif r.state == ENDED then
    return string.byte(r.value, NGX_MCP_RECORD_REASON_AT + 1) % 10
  elseif r.state == LIVE then
    lib.enlist(key, r, now + offset)
  elseif r.state == DORMANT then
    local expiry = now + call('PTTL', prefix .. 's:' .. key)
    lib.index('ZADD', 'dormant', 'NX', expiry, key)
    lib.index('ZADD', lib.allowance(r) or 'dormant', 'NX', expiry, key)
  end
  if r.generation ~= generation then
    return r.generation > generation and 'o' or 'w'
  elseif r.address .. r.backend ~= identity or r.revision < revision then
    return 'w'
  elseif r.revision == revision and lib.lacks_body(r) then
    return 'w'
  end
  return r.revision == revision and 's' or 'o'
end

for i = 3, #ARGV, 2 do
  verdicts[#verdicts + 1] = verdict(ARGV[i], ARGV[i + 1])
end

return { table.concat(verdicts) }
