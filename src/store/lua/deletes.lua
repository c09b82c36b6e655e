-- Settles DELETEs that were tried, and leases those that are due.
-- Arguments: how many to lease, for how long, and how many to settle. For each of
-- those: its key, the time until it is due again (0: it is done with, -1: it awaits its
-- owner's credentials), and 1 if it was not sent. Then servers, each with how many it takes.
-- Returns: for each pending delete leased, its key, its attempt and its record.

local room, reply = tonumber(ARGV[3]), {}
local servers = 6 + 3 * ARGV[5]

-- What the owner's most recently used session remembers.
local function newest_sealed(owner)
  local best, latest = nil, 0
  for _, key in ipairs(call('SRANDMEMBER', prefix .. 'c:' .. owner, 16)) do
    local used = tonumber(call('ZSCORE', prefix .. 'seen', key)) or 0
    if used > latest then
      best, latest = key, used
    end
  end
  local r = best and lib.read(best)
  return r and lib.tail(r) or ''
end

-- It leaves the queues, since it must not keep its server from being stopped.
local function await_owner(key, r, own)
  local owner = lib.hex(r.client)
  local sealed, expiry = newest_sealed(owner), now + call('PTTL', prefix .. 'o:' .. key)
  local _, tried = lib.tail(r)

  call('ZREM', own, key)

  if sealed ~= '' and sealed ~= tried then
    return lib.retry(key, sealed)
  end

  unsent[#unsent + 1] = lib.item('X', 0, key, 0)
  call('ZREMRANGEBYSCORE', prefix .. 'a:' .. owner, '-inf', now)

  if call('ZCARD', prefix .. 'a:' .. owner) < NGX_MCP_MAX_REFUSED then
    lib.index('ZADD', 'a:' .. owner, expiry, key)
  else
    expiry = 0
    call('DEL', prefix .. 'o:' .. key)
  end

  lib.index('ZADD', 'refused', expiry, key)
end

for i = 6, servers - 1, 3 do
  local key, r = ARGV[i], lib.read_pending(ARGV[i])
  local own = r and prefix .. 'orphans:' .. r.server

  if ARGV[i + 1] == '0' or not r then
    lib.forget_pending(key, own, ARGV[i + 1] == '0')
  elseif ARGV[i + 1] == '-1' then
    await_owner(key, r, own)
  else
    call('ZADD', own, 'XX', now + ARGV[i + 1], key)

    if ARGV[i + 2] == '1' then
      local attempt = string.byte(call('GET', prefix .. 'o:' .. key))
      call('SETRANGE', prefix .. 'o:' .. key, 0, string.char(math.max(attempt - 1, 0)))
    end
  end
end

local function lease(key, own)
  local value = call('GET', prefix .. 'o:' .. key)

  if not (value and #value > 1) then
    lib.forget_pending(key, own)
  else
    local attempt = math.min(string.byte(value) + 1, 255)
    call('SETRANGE', prefix .. 'o:' .. key, 0, string.char(attempt))
    call('ZADD', own, now + ARGV[4], key)
    call('PEXPIRE', own, TTL)

    for _, part in ipairs({ key, attempt, string.sub(value, 2) }) do
      reply[#reply + 1] = part
    end
  end
end

for i = servers, #ARGV, 2 do
  local own = prefix .. 'orphans:' .. lib.servers(ARGV[i])
  local count = math.min(tonumber(ARGV[i + 1]), room - #reply / 3)

  for _, key in ipairs(call('ZRANGEBYSCORE', own, '-inf', now, 'LIMIT', 0, count)) do
    lease(key, own)
  end
end

lib.publish('')

return reply
