-- Leases a worker's stream slots on one server, as an absolute count.
-- Arguments: server, the worker's lease, cap, slots held, slots wanted, urgent
-- streams waiting, how long its quietest stream has been quiet (-1: none
-- is preemptible), "1" to have the quietest stream anywhere give its slot up.
-- Returns: slots granted, slots that others hold, 1 if this worker is to yield one.

local name, me = prefix .. 'slots:' .. lib.servers(ARGV[3]), ARGV[4]
local limit, held, wanted = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local urgent, quiet = tonumber(ARGV[8]), tonumber(ARGV[9])
local LEASE = NGX_MCP_LEASE_TIME

quiet = quiet >= 0 and now - quiet or 0

local flat = call('HGETALL', name)
local others, ahead = 0, 0
local victim, quietest = quiet > 0 and me, quiet

for i = 1, #flat, 2 do
  local expires, n, u, q = string.match(flat[i + 1], '^(%d+) (%d+) (%d+) (%d+)$')
  if not expires or tonumber(expires) < now then
    call('HDEL', name, flat[i])
  elseif flat[i] ~= me then
    others, ahead, q = others + n, ahead + u, tonumber(q)
    if q > 0 and (not victim or q < quietest) then
      victim, quietest = flat[i], q
    end
  end
end

local free = math.max(limit - others - held, 0)
local granted = math.min(wanted, math.max(free - ahead, math.min(urgent, free)))
urgent = math.max(urgent - granted, 0)

if held + granted + urgent > 0 then
  call('HSET', name, me, string.format('%d %d %d %d', now + LEASE, held + granted, urgent, quiet))
  call('PEXPIRE', name, LEASE)
else
  call('HDEL', name, me)
end

-- after an outage, the edges together may hold more than the cap
local preempt = victim
  and (ARGV[10] == '1' and urgent > 0 or others + held > limit and victim == me)

if preempt and victim ~= me then
  lib.publish(lib.item('N', 0, victim, 0))
end

return { granted, others, preempt and victim == me and 1 or 0 }
