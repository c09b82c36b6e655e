-- The lock around one recovery.
-- Arguments: key, token, lifetime, "take" or "free", and for "free" the outcome
-- to leave for other requests to find, or "".
-- Returns for "take": 1 if it is held; else 0 and the outcome left, or "".

local name, token = prefix .. 'lock:' .. ARGV[3], ARGV[4]
local holder = lib.age('lock:' .. ARGV[3], NGX_MCP_LOCK_TIME) and call('GET', name)

if holder and holder ~= token then
  return { 0, string.match(holder, '^!(.*)') or '' }
elseif ARGV[6] == 'take' then
  call('SET', name, token, 'PX', ARGV[5])
elseif ARGV[7] ~= '' then
  call('SET', name, '!' .. ARGV[7], 'PX', ARGV[5])
else
  call('DEL', name)
end

return { 1, '' }
