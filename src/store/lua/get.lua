-- Reads a record; a read for a call also withdraws the reaper's claim.
-- Arguments: key, flags (c: for a call, b: the initialize body is needed, k: it
-- is to be cached, e: Redis may have evicted the record).
-- Returns: log position, record, body, for how long nothing was lost, whether stale.

local key = ARGV[3]
local r, value = lib.read(key)

local function flag(letter)
  return string.find(ARGV[4], letter, 1, true)
end

if not r then
  local dropped = not value and (flag('e') or call('ZSCORE', prefix .. 'seen', key))
  local stale = dropped and lib.ask(key) or lib.maybe_stale()
  if dropped and flag('c') then
    lib.raise('seen', true, { now, key })
    call('ZREM', prefix .. 'claims', key)
  end
  return { seq, value or '', '', dropped and 0 or math.max(now - epoch, 1), stale and 1 or 0 }
end

if flag('c') and r.state == LIVE then
  if lib.raise('seen', false, { now, key }) == 1 then
    lib.enlist(key, r, now)
  end
  call('ZREM', prefix .. 'claims', key)
elseif flag('c') and lib.is_key(r) then
  lib.prolong(key, r, now)
end

local body = (flag('b') or flag('k')) and r.body ~= NO_HASH
  and call('GET', prefix .. 'b:' .. lib.hex(r.body))

-- some edge may yet write back the real record, or its body
local rebuilt = r.revision < FIRST_REVISION
local bodiless = flag('b') and not body and r.body ~= NO_HASH
local stale = (bodiless or rebuilt and flag('e')) and lib.ask(key)
  or (bodiless or rebuilt) and lib.maybe_stale()

-- an edge that is cut off, or was until it died, may have sent a tool call
local whole = epoch
if bit.band(r.flags, UNUSED) ~= 0 then
  for _, edge in pairs(lib.edges()) do
    whole = edge.age > SILENT and now or whole
  end
  whole = math.max(whole, tonumber(call('HMGET', KEYS[1], 'vanished')[1]) or 0)
end

return { seq, value, body or '', math.max(now - whole, 1), stale and 1 or 0 }
