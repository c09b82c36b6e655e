-- Counts a stream, or a session being opened, against its client's cap. These
-- sets begin anew with each epoch, since a "leave" may have been lost.
-- Arguments: "l" (stream) or "r" (reservation), client, token, cap (0 to
-- leave), age.
-- Returns: 1 if it may stay.

local name = string.format('%s:%d:%s', ARGV[3], epoch, ARGV[4])
local token, limit = ARGV[5], tonumber(ARGV[6])

if limit == 0 then
  return { call('ZREM', prefix .. name, token) }
end

local LEASE, SMALL = NGX_MCP_LEASE_TIME, 128

-- Takes out the tokens of dead workers. A large set is searched once a second.
local function sweep(size)
  local alive = {}
  if size > SMALL and not lib.mark(name .. ':swept', 1000) then
    return size
  end
  for _, other in ipairs(call('ZRANGE', prefix .. name, 0, -1)) do
    local worker = string.sub(other, 17)
    if alive[worker] == nil then
      alive[worker] = tonumber(call('ZSCORE', prefix .. 'workers', worker) or 0) > now
    end
    if not alive[worker] then
      size = size - call('ZREM', prefix .. name, other)
    end
  end
  return size
end

-- Those of one millisecond keep their order.
local at = (now - ARGV[7]) * 1000
local rivals = call('ZRANGEBYSCORE', prefix .. name, at, at + 999, 'WITHSCORES')

lib.index('ZADD', 'workers', now + LEASE, string.sub(token, 17))
lib.index('ZADD', name, 'NX', #rivals > 0 and rivals[#rivals] + 1 or at, token)

if ARGV[3] == 'r' then
  limit = math.max(limit - call('SCARD', prefix .. 'c:' .. ARGV[4]), 0)
end

local size = call('ZCARD', prefix .. name)
local excess = (size > limit and sweep(size) or size) - limit

if excess > 0 and ARGV[3] == 'r' then
  call('ZREM', prefix .. name, token)
  return { 0 }
end

for _, oldest in ipairs(excess > 0 and call('ZRANGE', prefix .. name, 0, excess - 1) or {}) do
  call('ZREM', prefix .. name, oldest)
  lib.publish(lib.item('N', 0, oldest, 0))
end

return { 1 }
