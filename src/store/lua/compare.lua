-- Compares an edge's cached records with the stored ones, and takes note of
-- their use.
-- Arguments: two for each record: its key, state, generation, revision and last
-- use, packed; and its server followed by its backend id, or "" if the edge
-- has changed it without Redis.
-- Returns: one string with a letter for each: s (same), o (the edge's is
-- older), w (the edge is to write it).

local verdicts = {}

local function verdict(packed, identity)
  local key, state, generation, revision, offset = struct.unpack('>c32BI4I4i4', packed)
  local r = lib.read(key)
  if not r then
    return 'w'
  elseif r.state == ENDED or state == ENDED then
    return r.state == state and 's' or state == ENDED and 'w' or 'o'
  end
  if r.state == LIVE then
    call('ZADD', prefix .. 'seen', 'XX', 'GT', now + offset, key)
  end
  if r.generation ~= generation then
    return r.generation > generation and 'o' or 'w'
  elseif r.server .. r.backend ~= identity or r.revision < revision then
    return 'w'
  elseif r.body ~= NO_HASH and call('PTTL', prefix .. 'b:' .. lib.hex(r.body)) == -2 then
    return 'w'
  end
  return r.revision == revision and 's' or 'o'
end

for i = 3, #ARGV, 2 do
  verdicts[#verdicts + 1] = verdict(ARGV[i], ARGV[i + 1])
end

return { table.concat(verdicts) }
