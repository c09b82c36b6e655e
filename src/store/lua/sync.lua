-- One edge's periodic exchange: it reports use, takes its share of the
-- reaping, and reads the change log.
-- Arguments: edge, its servers, the data_set that it knows, its place in the log,
-- flags (a: it has reported all that the log asked for, b: it may have lost
-- writes, p: ask about memory, q: it quits, r: it may reap, s: survey,
-- u: it knows all its servers, z: it has no session), touches, a client's bound on
-- dormant ones, how many edges it knows of, and for a survey its report: for each
-- server a line with its calls,
-- flags (o: it may give it new work, h: it has just heard from it) and name.
-- Returns: data_set, epoch, new place, flags (f: memory is nearly full, g: gap, m: more,
-- o: pending are due,
-- z: it may rest), log items, the store's time, Redis's, the pending deletes that those
-- items name, the policy, how many records were found lost, how many deletes were given
-- up on unlisted servers and after a refusal, and for a survey: live,
-- dormant, pending, edges, the home, then for each server its name, sessions, drain mark, whether
-- another edge lists it, pending deletes, the calls and flags of the other edges'
-- reports (and a: every running edge lists it), and its keys.

local me, servers, cursor, flags = ARGV[3], lib.servers(ARGV[4]), tonumber(ARGV[6]), ARGV[7]
local IDLE, DRAINED, MOVING = NGX_MCP_REASON_IDLE, NGX_MCP_REASON_DRAINED, '2'
local EVICTED = NGX_MCP_REASON_EVICTED
local MAX_CLAIMS, MAX_OUTSTANDING, MAX_RETIRED, MAX_ITEM_BYTES = 200, 5000, 20, 42000
local MAX_GIVEN_UP = 1000
local TOUCH_RENEW, TOUCH_CALL = 1, 2
local REST, REPLACED = NGX_MCP_REST_PERIOD, 5000
local news, lost, unlisted_left, refused_left = {}, 0, 0, 0

local function flag(letter)
  return string.find(flags, letter, 1, true)
end

local function renew(key, used)
  local r = lib.read(key)
  if r and r.state == LIVE then
    call('PEXPIRE', prefix .. 's:' .. key, TTL)
    call('PEXPIRE', prefix .. 'b:' .. lib.hex(r.body), TTL)
    call('PEXPIRE', prefix .. 'c:' .. lib.hex(r.client), TTL)
  elseif r and lib.is_key(r) then
    lib.prolong(key, r, used)
  end
end

-- Any use withdraws a claim, but a drain's yields only to a call in flight.
local function touch(touches)
  local scores, withdrawn = {}, {}
  local has_claims = call('ZCARD', prefix .. 'claims') > 0
  for at = 1, #touches, 37 do
    local key, offset, marks = struct.unpack('>c32i4B', touches, at)
    local claim = has_claims and call('ZSCORE', prefix .. 'claims', key)
    local n = #scores
    scores[n + 1], scores[n + 2] = string.format('%d', now + offset), key
    if bit.band(marks, TOUCH_RENEW) > 0 then
      renew(key, now + offset)
    end
    if claim and (claim % 8 ~= DRAINED or bit.band(marks, TOUCH_CALL) > 0) then
      withdrawn[#withdrawn + 1] = key
    end
  end
  lib.raise('seen', true, scores)
  if #withdrawn > 0 then
    call('ZREM', prefix .. 'claims', unpack(withdrawn))
  end
end

local function forget(key, edges)
  call('ZREM', prefix .. 'seen', key)
  for _, edge in pairs(edges) do
    for server in string.gmatch(edge.servers, '[^\n]+') do
      call('SREM', prefix .. 'on:' .. server, key)
    end
  end
end

local function revivable(r)
  return keep > 0 and bit.band(r.flags, LEGACY) == 0
    and (r.backend == '' or r.body ~= NO_HASH and not lib.lacks_body(r))
    and lib.has_room({ state = DORMANT, client = r.client }, tonumber(ARGV[9]))
end

-- What a tombstone keeps of a record's origin.
local function last_fields(r)
  local origin, at, kept = struct.unpack('>I4c0', r.value, r.rest), 1, ''
  while at < #origin do
    local name, value, after = struct.unpack('>I2c0I2c0', origin, at)
    if name == 'edge' or name == 'client' and value ~= '' then
      kept = kept .. string.sub(origin, at, after - 1)
    end
    at = after
  end
  return kept
end

-- Frees a session on its backend; returns the log item that says so.
local function retire(key, r, reason)
  local state = revivable(r) and DORMANT or ENDED
  if state == ENDED and reason == DRAINED then
    return nil
  end
  local head = struct.pack('>BBBB', FORMAT, state, r.flags, reason)
    .. string.sub(r.value, 5, REVISION_AT) .. struct.pack('>I4', r.revision + 1)
  local rest = string.sub(r.value, REVISION_AT + 5)
  if state == ENDED then
    local whole, origin = pcall(last_fields, r)
    origin = whole and origin or ''
    local created = struct.unpack('>I4', r.value, REVISION_AT + 9)
    rest = struct.pack('>I4', math.max(math.floor(now / 1000), created))
      .. string.sub(r.value, REVISION_AT + 9, HEADER_LEN + 4 + #r.address)
      .. struct.pack('>I4I4c0I4I4', 0, #origin, origin, 0, 0)
  end
  if lib.on_backend(r) then
    lib.abandon(key, r, 0)
  end
  lib.write(key, r, lib.parse(head .. rest), now)
  return lib.item(state == ENDED and 'E' or 'D', reason, key, r.revision + 1)
end

-- The zones of one host and configuration, as across a restart, share this.
local function host_of(name)
  return string.sub(name, 1, 24)
end

local function count_hosts(edges)
  local hosts, count = {}, 0
  for name in pairs(edges) do
    count = count + (hosts[host_of(name)] and 0 or 1)
    hosts[host_of(name)] = true
  end
  return count
end

-- After Redis has lost the list of edges, until they are all on it again.
local function is_relisting(edges)
  local age = lib.age('relisting', GONE)
  local before = age and tonumber(call('GET', prefix .. 'relisting'))
  if before and age > SILENT and count_hosts(edges) >= before then
    call('DEL', prefix .. 'relisting')
    return false
  end
  return age
end

-- A claim stands once every edge has read of it and has had its say.
local function confirm(edges)
  local acked, items = seq, {}
  for _, edge in pairs(edges) do
    -- one that has fallen silent may have served any session since
    acked = math.min(acked, edge.age > SILENT and 0 or edge.ack)
  end
  local claims = call('ZRANGEBYSCORE', prefix .. 'claims', '-inf', acked * 8 + 7,
    'WITHSCORES', 'LIMIT', 0, MAX_RETIRED)
  if is_relisting(edges) then
    return
  end
  for i = 1, #claims, 2 do
    local key, reason = claims[i], claims[i + 1] % 8
    local r, value = lib.read(key)
    local live = r and r.state == LIVE
    call('ZREM', prefix .. 'claims', key)
    if (not value or live and keep > 0 and lib.lacks_body(r)) and lib.ask(key) then
      -- so that the next claim is on another
      lib.raise('seen', true, { reason == EVICTED and now or now - timeout + SILENT, key })
    elseif live then
      items[#items + 1] = retire(key, r, reason)
    else
      lost = lost + (r and 0 or 1)
      forget(key, edges)
    end
  end
  lib.publish(table.concat(items))
  news.m = news.m or #claims == 2 * MAX_RETIRED
end

local function claim_idle()
  local from = now < epoch + SETTLE and epoch or '-inf'
  local first = call('ZRANGEBYSCORE', prefix .. 'seen', from, now - timeout, 'LIMIT', 0, MAX_CLAIMS)
  if #first == 0 or lib.claim(first, IDLE) > 0 then
    return
  end
  -- the longest idle are claimed already, and stay first until they are retired
  local outstanding = call('ZCARD', prefix .. 'claims')
  if outstanding < MAX_OUTSTANDING then
    lib.claim(call('ZRANGEBYSCORE', prefix .. 'seen', from, now - timeout,
      'LIMIT', outstanding, MAX_CLAIMS), IDLE)
  end
end

-- Sessions that cannot move would otherwise be claimed over and over at once.
local function may_move(server)
  return keep > 0 and flag('r')
    and lib.mark('moved:' .. server, NGX_MCP_YIELD_TIME)
end

-- Earlier releases stored one queue for all servers. It is moved to theirs.
local function migrate_pending()
  local page = call('ZRANGE', prefix .. 'orphans', 0, MAX_CLAIMS - 1, 'WITHSCORES')
  for i = 1, #page, 2 do
    local r = lib.read_pending(page[i])
    if r then
      lib.index_pending(page[i], r.server, page[i + 1])
    end
    call('ZREM', prefix .. 'orphans', page[i])
  end
end

local function is_due(server)
  return #call('ZRANGEBYSCORE', prefix .. 'orphans:' .. server, '-inf', now, 'LIMIT', 0, 1) > 0
end

-- Pending deletes, by server and in all. Those of a server that no edge lists are given up.
local function count_pending(names)
  local counts, total, budget = {}, 0, flag('u') and flag('r') and MAX_GIVEN_UP or 0
  migrate_pending()
  for _, server in ipairs(call('SRANDMEMBER', prefix .. 'orphaned', MAX_GIVEN_UP)) do
    local own = prefix .. 'orphans:' .. server
    local unlisted = budget > 0 and not names[server]
    for _, key in ipairs(unlisted and call('ZRANGE', own, 0, budget - 1) or {}) do
      lib.forget_pending(key, own, true)
      budget, unlisted_left = budget - 1, unlisted_left + 1
    end
    counts[server] = call('ZCARD', own)
    total = total + counts[server]
    if counts[server] == 0 then
      call('SREM', prefix .. 'orphaned', server)
    end
  end
  return counts, total
end

-- By server, the other edges' calls and flags. One that reports nothing of it may use it.
local function read_reports(edges)
  lib.index('HSET', 'reports', me, lib.servers(ARGV[11]))

  local flat, calls, marks, reported = call('HGETALL', prefix .. 'reports'), {}, {}, {}

  for i = 1, #flat, 2 do
    local edge = edges[flat[i]]

    if not edge then
      call('HDEL', prefix .. 'reports', flat[i])
    elseif flat[i] ~= me then
      for n, letters, server in string.gmatch(flat[i + 1], '(%d+) (%a*) ([^\n]+)') do
        reported[flat[i] .. server] = true
        calls[server] = (calls[server] or 0) + n
        marks[server] = (marks[server] or '')
          .. (edge.age < SILENT and letters or string.gsub(letters, 'h', ''))
      end
    end
  end

  for name, edge in pairs(edges) do
    for server in string.gmatch(name ~= me and edge.servers or '', '[^\n]+') do
      marks[server] = (marks[server] or '') .. (reported[name .. server] and '' or 'o')
    end
  end
  return calls, marks
end

-- Marks that Redis has evicted come back from their copy.
local function read_drains()
  local drains = call('HGETALL', prefix .. 'drain')
  if #drains == 0 then
    for word in string.gmatch(call('HMGET', KEYS[1], 'drain')[1] or '', '[^\n]+') do
      drains[#drains + 1] = word
    end
    if #drains > 0 then
      lib.index('HSET', 'drain', unpack(drains))
    end
  end
  return drains
end

local function survey(reply, edges)
  local names, listed, drains = {}, {}, read_drains()
  local running, listers = 0, {}
  for name, edge in pairs(edges) do
    local runs, own = edge.age < 2 * SILENT, {}
    running = running + (runs and 1 or 0)
    for server in string.gmatch(edge.servers, '[^\n]+') do
      names[server] = 0
      listed[server] = listed[server] or name ~= me and runs
      if runs and not own[server] then
        own[server], listers[server] = true, (listers[server] or 0) + 1
      end
    end
  end
  local pending, total = count_pending(names)
  local calls, marks = read_reports(edges)

  for server in pairs(pending) do
    names[server] = 0
  end

  for i = 1, #drains, 2 do
    names[drains[i]] = drains[i + 1]
  end
  call('ZREMRANGEBYSCORE', prefix .. 'dormant', '-inf', now)
  refused_left = call('ZREMRANGEBYSCORE', prefix .. 'refused', '-inf', now)
  for _, value in ipairs({
    call('ZCARD', prefix .. 'seen'), call('ZCARD', prefix .. 'dormant'), total,
    count_hosts(edges), home,
  }) do
    reply[#reply + 1] = value
  end
  for server, drain in pairs(names) do
    local on, keys = prefix .. 'on:' .. server, prefix .. 'keys:' .. server
    local count = call('ZCARD', keys)
    count = count > 0 and count - call('ZREMRANGEBYSCORE', keys, '-inf', now) or 0
    for _, value in ipairs({
      server, call('SCARD', on), drain, listed[server] and 1 or 0,
      pending[server] or 0, calls[server] or 0,
      (marks[server] or '') .. (listers[server] == running and 'a' or ''), count,
    }) do
      reply[#reply + 1] = value
    end
    if drain == MOVING and may_move(server) then
      lib.claim(call('SRANDMEMBER', on, MAX_CLAIMS), DRAINED)
    end
  end
  call('SET', prefix .. 'home', home, 'PX', TTL)

  -- the indexes outlive their last write for as long as an edge runs
  if call('PTTL', KEYS[1]) < TTL - DAY / 24 then
    for _, name in ipairs({ 'meta', 'seen', 'dormant', 'drain', 'orphaned', 'claims', 'log' }) do
      call('PEXPIRE', prefix .. name, TTL)
    end
    for server in pairs(names) do
      call('PEXPIRE', prefix .. 'on:' .. server, TTL)
    end
  end
end

local function read_log()
  local entries = call('LRANGE', prefix .. 'log', cursor - seq, math.min(cursor - seq + 499, -1))
  local bytes, n = 0, 0
  while n < #entries and bytes < MAX_ITEM_BYTES do
    n = n + 1
    bytes = bytes + #entries[n]
  end
  cursor = cursor + n
  return table.concat(entries, '', 1, n)
end

-- For each: its key, its length and its record. Edges keep them in case Redis does not.
local function copy_pending(items)
  local copies = {}
  for name in string.gmatch(items, 'P0(' .. string.rep('.', 32) .. ')') do
    local r = lib.read_pending(name)
    copies[#copies + 1] = r and name .. struct.pack('>I4', #r.value) .. r.value or nil
  end
  return table.concat(copies)
end

local function is_sibling(name)
  return name ~= me and host_of(name) == host_of(me)
end

-- Whether it can leave the reaping, if there is any, to another edge.
local function may_rest(edges)
  local pending = call('SCARD', prefix .. 'orphaned')
  -- no other edge may be able to reach its servers
  for server in string.gmatch(pending > 0 and servers or '', '[^\n]+') do
    if is_due(server) then
      return false
    end
  end
  for name, edge in pairs(edges) do
    if name ~= me and not is_sibling(name) and edge.ack < RESTING and edge.age < SILENT then
      return true
    end
  end
  return call('ZCARD', prefix .. 'seen') + pending == 0
end

-- A script that Redis was slow to run looks like a step.
local function review_skew()
  local ahead = skew > 0 and expected - now or 0
  if ahead > STEP then
    skew = skew - ahead > STEP and skew - ahead or 0
    now = real - skew
    epoch = math.min(epoch, now)
  end
end

if ARGV[8] ~= '' then
  touch(ARGV[8])
end

if flag('q') then
  call('HDEL', prefix .. 'edges', me)
  return {}
end

local edges = lib.edges()
local known = edges[me]

review_skew()

news.z = flag('z') and may_rest(edges)
news.g = tonumber(ARGV[5]) ~= data_set or cursor > seq
  or cursor < seq and seq - cursor > math.min(call('LLEN', prefix .. 'log'), MAX_LOG - 256)

if flag('b') or news.g and not news.z then
  -- claims that this edge never read of must not stand
  call('UNLINK', prefix .. 'claims')
end

if flag('b') or cursor > seq and tonumber(ARGV[5]) == data_set then
  epoch = now
end

if news.g then
  cursor = seq
end

call('HSET', KEYS[1], 'epoch', epoch, 'clock', real, 'skew', skew)

if not known and ARGV[5] ~= '0' then
  call('SET', prefix .. 'relisting', ARGV[10], 'NX', 'PX', GONE)
end

for name, edge in pairs(edges) do
  if is_sibling(name) and edge.age > REPLACED and now - epoch > 2 * SILENT then
    lib.forget_edge(name)
    edges[name] = nil
  end
end

-- One that rests is heard from in advance, and agrees to every claim.
edges[me] = {
  age = 0,
  ack = news.z and RESTING or (flag('a') or news.g) and cursor
    or known and math.min(known.ack, cursor) or 0,
  servers = servers ~= '' and servers or known and known.servers or '',
}
lib.index('HSET', 'edges', me,
  string.format('%d 0%d %s', real + (news.z and REST or 0), edges[me].ack, edges[me].servers))

if flag('r') and not news.z then
  confirm(edges)
  claim_idle()
  -- on any server, since one that has just left DNS is still served
  for _, server in ipairs(call('SRANDMEMBER', prefix .. 'orphaned', MAX_GIVEN_UP)) do
    news.o = news.o or is_due(server)
  end
end

local reply = { data_set, epoch, 0, '', '', now, real, '', '', lost, 0, 0 }

if flag('p') then
  local text = redis.pcall('INFO', 'memory')
  local function field(name)
    return type(text) == 'string' and string.match(text, '\n' .. name .. ':([%w-]+)') or ''
  end
  local used, limit = tonumber(field('used_memory')) or 0, tonumber(field('maxmemory')) or 0
  reply[9] = field('maxmemory_policy')
  news.f = reply[9] == 'noeviction' and limit > 0 and used > limit * 0.9
end

if flag('s') then
  survey(reply, edges)
  reply[11], reply[12] = unlisted_left, refused_left
end

lib.publish('')

if cursor < seq then
  reply[5] = read_log()
  reply[8] = not news.z and copy_pending(reply[5]) or ''
end

news.m = news.m or cursor < seq
reply[3] = cursor

for letter, set in pairs(news) do
  reply[4] = reply[4] .. (set and letter or '')
end

return reply
