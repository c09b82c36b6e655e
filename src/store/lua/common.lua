-- Stands ahead of every other script. KEYS[1] is the namespace's "meta" key;
-- the other keys share its hash tag. Each script's own arguments begin at
-- ARGV[3], and each returns a flat array.

local call = redis.call
local prefix = string.sub(KEYS[1], 1, -5)
local timeout = tonumber(ARGV[1])

-- "expected" is the store's time by the edge's own monotonic clock, or 0.
-- "host" is the tag of the edge's host: see upstream/host.h.
local keep, expected, host = string.match(ARGV[2], '(%d+) (%d+)(.*)')
keep, expected = tonumber(keep), tonumber(expected)

-- The build replaces these names with their values in format/record.h and core/timing.h.
local LIVE, DORMANT = NGX_MCP_RECORD_LIVE, NGX_MCP_RECORD_DORMANT
local ENDED, PIN = NGX_MCP_RECORD_ENDED, NGX_MCP_RECORD_PIN
local LEGACY, ABANDON = NGX_MCP_FLAG_LEGACY, NGX_MCP_FLAG_ABANDON
local KEY, OWNED = NGX_MCP_FLAG_KEY, NGX_MCP_FLAG_OWNED
local UNUSED = NGX_MCP_FLAG_UNUSED
local HEADER_LEN, REVISION_AT = NGX_MCP_RECORD_HEADER_LEN, NGX_MCP_RECORD_REVISION_AT
local FORMAT, FIRST_REVISION = NGX_MCP_RECORD_FORMAT, NGX_MCP_FIRST_REVISION
local NO_HASH = string.rep('\0', 16)

local DAY = 86400000
-- Of live records and of the indexes. As text, since Redis is slow to print a number.
local TTL = string.format('%d', timeout + keep + DAY)
local TOMBSTONE = '3600000'
local MAX_ENDINGS = 100 -- that are listed for one owner
local SETTLE = 10000 -- edges get this long to write back
local SILENT, GONE = NGX_MCP_SILENT_TIME, 30000 -- an edge that has not synced for this long
local MAX_LOG = 4096
local STEP = 2000 -- clocks that differ by less are taken to agree
local RESTING = 9999999999999 -- the place in the log of an edge that has no session

-- Redis's clock. Where scripts may not ask for it, a key's deadline less its TTL is the same.
local function read_clock()
  local time = redis.pcall('TIME')
  if not time.err then
    return time[1] * 1000 + math.floor(time[2] / 1000)
  end
  local key = prefix .. 'clock'
  local left = call('PTTL', key)
  if left > 0 then
    return call('GET', key) - left
  end
  call('PEXPIREAT', key, 0) -- if it is refused, nothing is left behind
  call('SET', key, 0)
  call('PEXPIREAT', key, '9999999999999')
  local ms = 9999999999999 - call('PTTL', key)
  local deadline = string.format('%d', ms + DAY)
  call('SET', key, deadline)
  call('PEXPIREAT', key, deadline)
  return ms
end

-- The field "birth" names the data set. Since "epoch", no write was lost. The
-- store's time is Redis's less "skew", and "clock" is Redis's at the last sync.
local meta = call('HMGET', KEYS[1], 'birth', 'epoch', 'seq', 'clock', 'skew', 'home')
local data_set, epoch, seq = tonumber(meta[1]), tonumber(meta[2]), tonumber(meta[3])
local real, skew = read_clock(), tonumber(meta[5]) or 0
local gap = real - (tonumber(meta[4]) or real)
local now = real - skew

if not (data_set and epoch and seq) then
  now = expected > 0 and math.abs(real - expected) > STEP and expected or real
  data_set, epoch, seq, skew = now, now, 0, real - now
  call('HSET', KEYS[1], 'birth', now, 'epoch', now, 'seq', 0, 'clock', real, 'skew', skew)
  call('PEXPIRE', KEYS[1], TTL)
  call('UNLINK', prefix .. 'log', prefix .. 'claims', prefix .. 'edges')
elseif gap > 2 * SILENT or gap < -SILENT / 3 then
  -- Either no edge could sync, or Redis's clock has stepped.
  local due = math.max(expected > 0 and expected or now, now - gap)
  if gap < 0 or now - due > STEP then
    epoch = now - due > 30 * STEP and due or epoch -- keys have expired early
    now, skew = due, real - due
  end
  call('HSET', KEYS[1], 'epoch', epoch, 'clock', real, 'skew', skew)

  -- Neither counts as an edge's silence.
  local flat = call('HGETALL', prefix .. 'edges')
  for i = 1, #flat, 2 do
    call('HSET', prefix .. 'edges', flat[i], (string.gsub(flat[i + 1], '^%d+', function(at)
      return string.format('%d', math.min(at + gap, real))
    end)))
  end
end

-- The first host to use the namespace has its servers indexed without its tag, so
-- one host alone needs none. The sync keeps a copy of the field against eviction.
local home = meta[6]

if not home then
  home = call('GET', prefix .. 'home') or host
  call('HSET', KEYS[1], 'home', home)
end

local lib = {}

-- Servers as the indexes name them.
function lib.servers(names)
  return (string.gsub(names, home, ''))
end

function lib.hex(bytes)
  return string.format('%08x%08x%08x%08x', struct.unpack('>I4I4I4I4', bytes))
end

-- Runs a command on an index, which must then expire like everything else.
function lib.index(command, name, ...)
  local result = call(command, prefix .. name, ...)
  call('PEXPIRE', prefix .. name, TTL)
  return result
end

-- ZADD with GT, which Redis 6.0 lacks. With "existing", XX too.
function lib.raise(name, existing, scores)
  if redis.REDIS_VERSION_NUM and existing then
    return call('ZADD', prefix .. name, 'XX', 'GT', unpack(scores))
  elseif redis.REDIS_VERSION_NUM then
    return call('ZADD', prefix .. name, 'GT', unpack(scores))
  end
  local added = 0
  for i = 1, #scores, 2 do
    local old = tonumber(call('ZSCORE', prefix .. name, scores[i + 1]))
    if old and old < tonumber(scores[i]) or not (old or existing) then
      added = added + call('ZADD', prefix .. name, scores[i], scores[i + 1])
    end
  end
  return added
end

-- The parts of a record that scripts look at, or nil if it is unreadable. Its
-- last three strings begin at "rest".
function lib.parse(value)
  if not value or #value < HEADER_LEN + 20 or string.byte(value) ~= FORMAT then
    return nil
  end
  local ok, state, flags, generation, revision, ttl, _, client, body, _, address, backend, rest =
    pcall(struct.unpack, NGX_MCP_RECORD_LAYOUT, value)
  local tag = ok and string.match(value, '^....%z\4edge%z\13(.............)', rest)
  return ok and {
    value = value, state = state, flags = flags, generation = generation, revision = revision,
    ttl = ttl, client = client, body = body, address = address, backend = backend, rest = rest,
    server = tag and tag ~= home and address .. tag or address,
  } or nil
end

-- The record under a key, and its bytes even if they are unreadable.
function lib.read(key)
  local value = redis.pcall('GET', prefix .. 's:' .. key)
  if type(value) == 'table' then
    return nil, '?'
  end
  return lib.parse(value), value
end

function lib.item(letter, reason, key, revision)
  return string.format('%s%d%s%08x', letter, reason, key, revision)
end

-- Items that go out with the next entry.
local unsent = {}

-- Appends one entry to the change log, unless it would be empty.
function lib.publish(items)
  if #unsent > 0 then
    items, unsent = table.concat(unsent) .. items, {}
  elseif items == '' then
    return
  end
  seq = call('HINCRBY', KEYS[1], 'seq', '1')
  local length = call('RPUSH', prefix .. 'log', items)
  if length == 1 then -- from then on, the sync renews it
    call('PEXPIRE', prefix .. 'log', TTL)
  elseif length > MAX_LOG + 256 then
    call('LTRIM', prefix .. 'log', -MAX_LOG, -1)
  end
end

-- How long ago a key with this lifetime was set, or nil. One that has outlived
-- it, because Redis's clock has stepped back, is deleted.
function lib.age(name, lifetime)
  local left = call('PTTL', prefix .. name)
  if left > lifetime then
    call('DEL', prefix .. name)
  end
  return left >= 0 and left <= lifetime and lifetime - left or nil
end

-- Sets a mark unless it is there; returns whether it was set.
function lib.mark(name, lifetime)
  return not lib.age(name, lifetime) and call('SET', prefix .. name, '', 'PX', lifetime)
end

-- Has the edges write back a record or body that Redis has dropped. Returns
-- whether one of them may still do so.
function lib.ask(key)
  local MEMORY = 60000
  if lib.mark('w:' .. key, MEMORY) then
    lib.publish(lib.item('W', 0, key, 0))
  end
  return (lib.age('w:' .. key, MEMORY) or 0) < SILENT
end

-- An edge that has gone without a word may have known more than Redis.
function lib.forget_edge(name)
  call('HDEL', prefix .. 'edges', name)
  call('HSET', KEYS[1], 'vanished', now)
end

-- Edges heard from lately: name -> { age, ack, servers }. Their times are Redis's own.
function lib.edges()
  local flat, edges = call('HGETALL', prefix .. 'edges'), {}
  for i = 1, #flat, 2 do
    local at, ack, servers = string.match(flat[i + 1], '^(%d+) (%d+) (.*)$')
    if at and real - at < GONE then
      edges[flat[i]] = { age = real - at, ack = tonumber(ack), servers = servers }
    else
      lib.forget_edge(flat[i])
    end
  end
  return edges
end

function lib.on_backend(r)
  return r.state == LIVE and r.backend ~= '' and bit.band(r.flags, LEGACY) == 0
end

function lib.pending_key(key, generation)
  return string.sub(key, 1, 24) .. string.format('%08x', generation)
end

function lib.read_pending(name)
  local value = call('GET', prefix .. 'o:' .. name)
  return value and lib.parse(string.sub(value, 2)) or nil
end

-- Each server has its own queue, so that one which hangs holds up no other.
function lib.index_pending(name, server, due)
  lib.index('ZADD', 'orphans:' .. server, 'NX', due, name)
  lib.index('SADD', 'orphaned', server)
end

-- "own" is the key of its server's queue, if that is known. Unless it is "done",
-- an edge's copy may bring it back.
function lib.forget_pending(name, own, done)
  call('DEL', prefix .. 'o:' .. name)
  if own then
    call('ZREM', own, name)
  end
  unsent[#unsent + 1] = done and lib.item('X', 0, name, 0) or nil
end

-- Queues the DELETE of a record's backend session. A count of attempts leads.
function lib.abandon(key, r, delay)
  local name = lib.pending_key(key, r.generation)
  call('SET', prefix .. 'o:' .. name, '\0' .. r.value, 'PX', DAY)
  lib.index_pending(name, r.server, now + delay)
  unsent[#unsent + 1] = lib.item('P', 0, name, 0)
end

-- A record's "sealed", its last string, and the bytes before that string.
function lib.tail(r)
  local ok, _, sealed, at = pcall(struct.unpack, '>I4c0I4c0', r.value, r.rest)
  if not ok then
    return '', '', r.value
  end
  return sealed, string.sub(r.value, at + 4), string.sub(r.value, 1, at - 1)
end

-- Queues a refused DELETE again, with newer credentials of its owner.
function lib.retry(name, sealed)
  local key = prefix .. 'o:' .. name
  local value, left = call('GET', key), call('PTTL', key)
  local r = value and left > 0 and lib.parse(string.sub(value, 2))
  if r then
    local _, _, head = lib.tail(r)
    call('SET', key, string.sub(value, 1, 1) .. head .. struct.pack('>I4', #sealed) .. sealed,
      'PX', left)
    call('ZREM', prefix .. 'refused', name)
    lib.index_pending(name, r.server, now)
  end
end

function lib.lacks_body(r)
  return r.body ~= NO_HASH and call('PTTL', prefix .. 'b:' .. lib.hex(r.body)) == -2
end

-- The index that counts a record against its client's bound.
function lib.allowance(r)
  local letter = r.state == LIVE and 'c:' or r.state == DORMANT and 'd:' or r.state == PIN and 't:'
  return letter and r.client ~= NO_HASH and letter .. lib.hex(r.client)
end

-- Whether a client has room for one more dormant session, task or key.
function lib.has_room(r, limit)
  local name = lib.allowance(r)
  if not name then
    return true
  end
  call('ZREMRANGEBYSCORE', prefix .. name, '-inf', now)
  return call('ZCARD', prefix .. name) < limit
end

function lib.is_key(r)
  return r.state == PIN and bit.band(r.flags, KEY) ~= 0
end

local function unlist(key, old, new)
  local allowance = (new.state ~= old.state or new.client ~= old.client) and lib.allowance(old)
  if allowance then
    call(old.state == LIVE and 'SREM' or 'ZREM', prefix .. allowance, key)
  end
  local moved = new.generation ~= old.generation or new.server ~= old.server
  if old.state == LIVE and (new.state ~= LIVE or moved) then
    call('SREM', prefix .. 'on:' .. old.server, key)
    call('ZREM', prefix .. 'claims', key)
  end
  if moved and lib.is_key(old) then
    call('ZREM', prefix .. 'keys:' .. old.server, key)
  end
  if old.state ~= new.state then
    call('ZREM', prefix .. (old.state == LIVE and 'seen' or 'dormant'), key)
  end
end

-- Puts a live session into its indexes.
function lib.enlist(key, r, used)
  local allowance = lib.allowance(r)
  lib.raise('seen', false, { string.format('%d', used), key })
  call('PEXPIRE', prefix .. 'seen', TTL)
  lib.index('SADD', 'on:' .. r.server, key)
  if allowance then
    lib.index('SADD', allowance, key)
  end
end

-- Writes a record that was last used at "used", and keeps the indexes true.
function lib.write(key, old, new, used)
  local ttl = new.state == LIVE and TTL or new.state == ENDED and TOMBSTONE
    or math.max(used + (new.state == DORMANT and keep or new.ttl) - now, 1)
  call('SET', prefix .. 's:' .. key, new.value, 'PX', ttl)
  if old then
    unlist(key, old, new)
    if new.state <= DORMANT and new.body ~= NO_HASH then
      call('PEXPIRE', prefix .. 'b:' .. lib.hex(new.body), TTL)
    end
  end
  local allowance = new.state ~= LIVE and lib.allowance(new)
  if new.state == LIVE then
    lib.enlist(key, new, used)
  elseif allowance then
    lib.index('ZADD', allowance, now + ttl, key)
  end
  if new.state == DORMANT then
    lib.index('ZADD', 'dormant', now + ttl, key)
  elseif lib.is_key(new) then
    lib.index('ZADD', 'keys:' .. new.server, now + ttl, key)
  elseif new.state == ENDED and bit.band(new.flags, OWNED) ~= 0 then
    local name = prefix .. 'e:' .. lib.hex(new.client)
    -- one that is written back ended earlier; "ttl" holds the second, unless it is from 0.1
    call('ZADD', name, new.ttl > 1 and math.min(used, new.ttl * 1000 + 999) or used, key)
    call('PEXPIRE', name, TOMBSTONE)
    if call('ZCARD', name) > MAX_ENDINGS then
      call('ZREM', name, call('ZRANGE', name, 0, 0)[1])
    end
  end
end

-- A pin lasts for its lifetime after its last use.
function lib.prolong(key, r, used)
  lib.write(key, r, r, math.max(used, now + call('PTTL', prefix .. 's:' .. key) - r.ttl))
end

-- Claims sessions for the reaper. A claim's score is the log entry that tells
-- of it, times 8, plus the reason. Returns how many claims are new.
function lib.claim(keys, reason)
  local items = {}
  for _, key in ipairs(keys) do
    if call('ZADD', prefix .. 'claims', 'NX', (seq + 1) * 8 + reason, key) == 1 then
      items[#items + 1] = lib.item('K', reason, key, 0)
    end
  end
  if #items > 0 then
    call('PEXPIRE', prefix .. 'claims', TTL)
    lib.publish(table.concat(items))
  end
  return #items
end

-- Whether a record that is missing may be on its way from some edge.
function lib.maybe_stale()
  for _, edge in pairs(lib.edges()) do
    if edge.age > SILENT then
      return true
    end
  end
  return now < epoch + SETTLE
end
