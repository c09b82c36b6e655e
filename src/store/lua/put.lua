-- Writes a record if it is newer than the stored one.
-- Arguments: key, record, "swap" or "merge", its last use relative to now,
-- initialize body, the reservation that it takes up, a client's bound on pins.
-- Returns: log position, 1 if written (0 kept, 2 over the bound), and the
-- stored record where that is not the one given.

local key, new, used = ARGV[3], lib.parse(ARGV[4]), now + ARGV[6]
local old = lib.read(key)
local MOVE_GRACE = 3000

-- two edges that could not see each other have each moved the session
local rival = old and old.state == LIVE and new.state == LIVE
  and old.generation == new.generation
  and (old.server ~= new.server or old.backend ~= new.backend)

local function wins()
  if not old or old.state == ENDED or new.state == ENDED then
    return not old or old.state ~= ENDED
  elseif ARGV[5] == 'swap' then
    return new.revision > old.revision and new.generation >= old.generation and not rival
  elseif new.generation ~= old.generation then
    return new.generation > old.generation
  elseif rival then
    return redis.sha1hex(new.server .. new.backend) > redis.sha1hex(old.server .. old.backend)
  end
  return new.revision > old.revision
end

if ARGV[8] ~= '' then
  call('ZREM', string.format('%sr:%d:%s', prefix, epoch, lib.hex(new.client)), ARGV[8])
end

if ARGV[7] ~= '' then
  local name = prefix .. 'b:' .. lib.hex(new.body)
  if call('PEXPIRE', name, LIFE) == 0 then
    call('SET', name, ARGV[7], 'PX', LIFE)
  end
end

if not wins() then
  if old.state == PIN then
    lib.write(key, old, old, math.max(used, now + call('PTTL', prefix .. 's:' .. key) - old.ttl))
  elseif rival and ARGV[5] == 'merge' and lib.on_backend(new) then
    lib.orphan(key, new, MOVE_GRACE)
  end
  return { seq, 0, old.value }
end

if not old and new.state == PIN and not lib.has_room(new, tonumber(ARGV[9])) then
  return { seq, 2, '' }
end

local stored = ''

if old then
  -- other edges notice a change by its revision
  if new.revision <= old.revision then
    new.revision = old.revision + 1
    new.value = string.sub(new.value, 1, 9) .. struct.pack('>I4', new.revision)
      .. string.sub(new.value, 14)
    stored = new.value
  end
  local replaced = new.state ~= LIVE or new.generation ~= old.generation
  -- whoever ends an earlier generation knows nothing of this backend session
  local abandons = lib.abandons(new) or new.generation < old.generation
  if not replaced and ARGV[5] == 'swap' then -- a change is no use of the session
    used = tonumber(call('ZSCORE', prefix .. 'seen', key)) or used
  end
  if lib.on_backend(old) and (rival or replaced and abandons) then
    lib.orphan(key, old, new.state == LIVE and MOVE_GRACE or 0)
  end
end

lib.write(key, old, new, used)

if new.state == ENDED then
  lib.publish(lib.item('E', string.byte(new.value, 4), key, new.revision))
elseif old or new.revision > FIRST_REVISION then
  lib.publish(lib.item('C', 0, key, new.revision))
end

return { seq, 1, stored }
