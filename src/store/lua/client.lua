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

-- The tokens of live workers, oldest first.
local function living()
  local tokens, alive = {}, { [string.sub(token, 17)] = true }
  for _, other in ipairs(call('ZRANGE', prefix .. name, 0, -1)) do
    local worker = string.sub(other, 17)
    if alive[worker] == nil then
      alive[worker] = tonumber(call('ZSCORE', prefix .. 'workers', worker) or 0) > now
    end
    if alive[worker] then
      tokens[#tokens + 1] = other
    else
      call('ZREM', prefix .. name, other)
    end
  end
  return tokens
end

lib.index('ZADD', name, 'NX', (now - ARGV[7]) * 1000 + clock[2] % 1000, token)

if ARGV[3] == 'r' then
  limit = limit - call('SCARD', prefix .. 'c:' .. ARGV[4])
end

local tokens = call('ZCARD', prefix .. name) > limit and living() or {}

if #tokens > math.max(limit, 0) and ARGV[3] == 'r' then
  call('ZREM', prefix .. name, token)
  return { 0 }
end

for i = 1, math.min(#tokens - limit, #tokens) do
  call('ZREM', prefix .. name, tokens[i])
  lib.publish(lib.item('N', 0, tokens[i], 0))
end

return { 1 }
