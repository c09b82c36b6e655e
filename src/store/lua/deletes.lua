-- Settles DELETEs that were tried, and leases those that are due.
-- Arguments: how many to lease, for how long, how many servers follow, each with
-- how many it takes; then for each pending delete to settle its key and the time
-- until it is due again (0: it is done with).
-- Returns: for each pending delete leased, its key, its attempt and its record.

local all, room, reply = prefix .. 'orphans', tonumber(ARGV[3]), {}
local settled = 6 + 2 * ARGV[5]

for i = settled, #ARGV, 2 do
  local key, r = ARGV[i], lib.read_pending(ARGV[i])
  local own = r and prefix .. 'orphans:' .. r.server

  if ARGV[i + 1] == '0' or not r then
    lib.forget_pending(key, own, ARGV[i + 1] == '0')
  else
    call('ZADD', all, 'XX', now + ARGV[i + 1], key)
    call('ZADD', own, 'XX', now + ARGV[i + 1], key)
  end
end

-- "orphans" says when it is due, since older edges write only to that.
local function lease(key, own)
  local due, value = tonumber(call('ZSCORE', all, key)), call('GET', prefix .. 'o:' .. key)

  if not (value and #value > 1) then
    lib.forget_pending(key, own)
  elseif due and due > now then
    call('ZADD', own, due, key)
  else
    local attempt = math.min(string.byte(value) + 1, 255)
    call('SETRANGE', prefix .. 'o:' .. key, 0, string.char(attempt))
    lib.index('ZADD', 'orphans', now + ARGV[4], key)
    call('ZADD', own, now + ARGV[4], key)

    for _, part in ipairs({ key, attempt, string.sub(value, 2) }) do
      reply[#reply + 1] = part
    end
  end
end

for i = 6, settled - 1, 2 do
  local own = prefix .. 'orphans:' .. lib.servers(ARGV[i])
  local count = math.min(tonumber(ARGV[i + 1]), room - #reply / 3)

  for _, key in ipairs(call('ZRANGEBYSCORE', own, '-inf', now, 'LIMIT', 0, count)) do
    lease(key, own)
  end
end

lib.publish('')

return reply
