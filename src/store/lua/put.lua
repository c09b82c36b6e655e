-- Writes records, each if it is newer than the stored one.
-- Arguments, for each: key, record, mode, its last use relative to now, initialize
-- body, the reservation that it takes up, a client's bound on pins. The mode is
-- "merge", "swap" (only in place of its earlier revision), "restore" (Redis has had it
-- before), "stale" (and a newer one) or "pending" (a delete).
-- Returns, for each: log position, 1 if written (0 kept, 2 over the bound), and
-- the stored record where that is not the one given.

local MOVE_GRACE = NGX_MCP_MOVE_GRACE

-- Two edges that could not see each other have each moved the session.
local function rivals(old, new)
  return old and old.state == LIVE and new.state == LIVE
    and old.generation == new.generation
    and (old.address ~= new.address or old.backend ~= new.backend)
end

local function wins(old, new, swap)
  if not old or old.state == ENDED or new.state == ENDED then
    return not old or old.state ~= ENDED
  elseif swap then
    return new.revision > old.revision and new.generation >= old.generation
      and not rivals(old, new)
  elseif new.generation ~= old.generation then
    return new.generation > old.generation
  elseif rivals(old, new) then
    return redis.sha1hex(new.address .. new.backend) > redis.sha1hex(old.address .. old.backend)
  end
  return new.revision > old.revision
end

-- A server has accepted new headers from an owner whose DELETEs may wait for them.
local function retry_refused(old, new)
  local name = prefix .. 'a:' .. lib.hex(new.client)
  local waiting = call('ZRANGEBYSCORE', name, now, '+inf')
  local sealed = #waiting > 0 and lib.tail(new) or ''
  if sealed ~= '' and not (old and lib.tail(old) == sealed) then
    call('DEL', name)
    for _, key in ipairs(waiting) do
      lib.retry(key, sealed)
    end
  end
end

local function is_unused(r)
  return r and bit.band(r.flags, UNUSED) ~= 0
end

-- The record's next revision, which no longer says that no tool was called.
local function doubted(r)
  return lib.parse(string.sub(r.value, 1, 2) .. string.char(r.flags - UNUSED)
    .. string.sub(r.value, 4, REVISION_AT) .. struct.pack('>I4', r.revision + 1)
    .. string.sub(r.value, REVISION_AT + 5))
end

local function write(key, old, new, mode, used)
  local stored, swap = '', mode == 'swap'
  -- while Redis lacked the record, its id alone may have routed a tool call
  if is_unused(new) and (old and old.revision < FIRST_REVISION or not old and mode ~= 'merge') then
    new = doubted(new)
    stored = new.value
  end
  if old then
    -- other edges notice a change by its revision
    if new.revision <= old.revision then
      new.revision = old.revision + 1
      new.value = string.sub(new.value, 1, REVISION_AT) .. struct.pack('>I4', new.revision)
        .. string.sub(new.value, REVISION_AT + 5)
      stored = new.value
    end
    local replaced = new.state ~= LIVE or new.generation ~= old.generation
    -- whoever ends an earlier generation knows nothing of this backend session
    local abandons = bit.band(new.flags, ABANDON) ~= 0 or new.generation < old.generation
    if not replaced and swap then -- a change is no use of the session
      used = tonumber(call('ZSCORE', prefix .. 'seen', key)) or used
    end
    if lib.on_backend(old) and (rivals(old, new) or replaced and abandons) then
      lib.abandon(key, old, new.state == LIVE and MOVE_GRACE or 0)
    end
  end
  lib.write(key, old, new, used)
  if new.state == LIVE and bit.band(new.flags, OWNED) ~= 0 then
    retry_refused(old, new)
  end
  if new.state == ENDED then
    local reason = string.byte(new.value, NGX_MCP_RECORD_REASON_AT + 1)
    lib.publish(lib.item('E', reason, key, mode == 'restore' and 0 or new.revision))
  elseif old or new.revision > FIRST_REVISION then
    lib.publish(lib.item('C', 0, key, new.revision))
  end
  return stored
end

local function put(key, value, mode, offset, body, reservation, bound)
  local old, new, swap, used = lib.read(key), lib.parse(value), mode == 'swap', now + offset
  if reservation ~= '' then
    call('ZREM', string.format('%sr:%d:%s', prefix, epoch, lib.hex(new.client)), reservation)
  end
  if body ~= '' then
    local name = prefix .. 'b:' .. lib.hex(new.body)
    if call('PEXPIRE', name, TTL) == 0 then
      call('SET', name, body, 'PX', TTL)
    end
  end
  if not old and mode == 'stale' and lib.ask(key) then
    return 0, '' -- an edge with the newer one is to be first
  end
  if not wins(old, new, swap) then
    if new.revision < FIRST_REVISION and is_unused(old) then
      new = doubted(old)
      write(key, old, new, 'swap', used)
      return 0, new.value
    elseif old.state == PIN then
      lib.prolong(key, old, used)
    elseif rivals(old, new) and not swap and lib.on_backend(new) then
      lib.abandon(key, new, MOVE_GRACE)
    end
    return 0, old.value
  end
  if not old and new.state == PIN and not lib.has_room(new, tonumber(bound)) then
    return 2, ''
  end
  if not old and (mode == 'restore' or mode == 'stale') then
    call('DEL', prefix .. 'w:' .. key)
  end
  return 1, write(key, old, new, mode, used)
end

local function restore_pending(key, value)
  if not lib.read_pending(key) then
    lib.abandon(key, lib.parse(value), MOVE_GRACE)
  end
  return 1, ''
end

local reply = {}

for at = 3, #ARGV, 7 do
  local run = ARGV[at + 2] == 'pending' and restore_pending or put
  local status, stored = run(unpack(ARGV, at, at + 6))
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = seq, status, stored
end

lib.publish('')

return reply
