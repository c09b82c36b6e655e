-- Claims the longest-idle session of a client, or else of any of some servers.
-- Arguments: client or "", then the servers.
-- Returns: the session's key; else that of one claimed already, whose room may
-- come free; else "".

local EVICTED, MAX_SEARCH = NGX_MCP_REASON_EVICTED, 1000

local claimed

local function unclaimed(key)
  claimed = call('ZSCORE', prefix .. 'claims', key) and key or claimed
  return claimed ~= key
end

local best, oldest = nil, math.huge

local function sample(name, size)
  for _, key in ipairs(call('SRANDMEMBER', name, size)) do
    local seen = tonumber(call('ZSCORE', prefix .. 'seen', key))
    if not seen then
      call('SREM', name, key)
    elseif seen < oldest and unclaimed(key) then
      best, oldest = key, seen
    end
  end
  return best
end

local function of_servers()
  local servers = {}
  for i = 4, #ARGV do
    servers[i] = lib.servers(ARGV[i])
  end
  for _, key in ipairs(call('ZRANGE', prefix .. 'seen', 0, MAX_SEARCH - 1)) do
    local r = lib.read(key)
    for i = 4, #ARGV do
      if r and r.server == servers[i] and unclaimed(key) then
        return key
      end
    end
  end
  -- the longest idle are all on other servers
  for i = 4, #ARGV do
    sample(prefix .. 'on:' .. servers[i], math.ceil(MAX_SEARCH / (#ARGV - 3)))
  end
  return best
end

local victim

if ARGV[3] ~= '' then
  victim = sample(prefix .. 'c:' .. ARGV[3], MAX_SEARCH)
else
  victim = of_servers()
end

lib.claim({ victim }, EVICTED)

return { victim or claimed or '' }
