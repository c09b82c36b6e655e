-- Finds out what the other scripts rely on. It runs without common.lua, which
-- might fail.
-- Returns: Redis's version and its eviction policy, or "" where INFO is forbidden,
-- and the commands that it refuses.

local scratch = string.sub(KEYS[1], 1, -5) .. 'check'

local TRIALS = [[DEL, UNLINK, PTTL, GET, SET 1 PX 1, SETRANGE 0 1, DEL, HSET 1 1, HINCRBY 1 1,
  HMGET 1, HGETALL, HDEL 1, RPUSH 1, LRANGE 0 0, LLEN, LTRIM 1 0, SADD 1, SCARD,
  SRANDMEMBER, SSCAN 0, SREM 1, ZADD 1 1, ZCARD, ZSCORE 1, ZRANGE 0 0, ZRANGEBYSCORE 0 0,
  ZSCAN 0, ZREMRANGEBYSCORE 0 0, ZREM 1, PEXPIRE 1]]

local REFUSALS = { "executing the script can't", 'ACL failure', 'Unknown', 'not allowed' }

local refused, tried = {}, {}

local function try(command, ...)
  local result = redis.pcall(command, ...)
  local cause = not tried[command] and type(result) == 'table' and result.err or ''
  tried[command] = true
  for _, words in ipairs(REFUSALS) do
    if string.find(cause, words, 1, true) then
      refused[#refused + 1] = command
      return
    end
  end
end

local function info(section, field)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, field .. ':([%w.-]+)') or ''
end

-- Either gives the clock.
if redis.pcall('TIME').err then
  try('PEXPIREAT', scratch, 0)
end

for command, rest in string.gmatch(TRIALS, '(%u+)([^,]*)') do
  local args = {}
  for word in string.gmatch(rest, '%S+') do
    args[#args + 1] = word
  end
  try(command, scratch, unpack(args))
end

return {
  info('server', 'redis_version'), info('memory', 'maxmemory_policy'), table.concat(refused, ' '),
}
