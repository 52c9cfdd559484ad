-- The commonest cases, tried before the rest of a script is even defined: building its functions takes Redis longer
-- than these take to run. Each returns the reply, or nil before it has changed anything.

-- The sliced keys that this script has opened. Only the functions of this file keep them up to date.
---@type table<string, Collection>
quick_keys = {}

-- Like `identify`, and also gives the collection unless its header is lost.
---@type fun(key: string): string, string?, Collection?
function quick_open(key)
  local c = quick_keys[key]
  if c then
    return c.kind, c.id, c
  end
  local kind, id = identify(key)
  quick_keys[key] = id and load_collection(id, key, kind)
  return kind, id, quick_keys[key]
end

-- Any read of a plain key, and the look-up of one member.
---@type fun(a: Args): any
function quick_read(a)
  local kind, id, c = quick_open(a[2])
  if not id and #a < 1000 then
    return run(a)
  end
  local name = a[1]:lower()
  if not c or not (kind == 'hash' and (name == 'hget' or name == 'hexists') or kind == 'set' and name == 'sismember') then
    return nil
  elseif name ~= 'hget' then
    permit(a)
  end
  local key = slice_key(c.id, index_of(c, a[3]))
  local reply = try(name == 'hget' and name or 'hexists', key, a[3])
  if type(reply) == 'string' and (c.big == 0 or #reply ~= 56) or reply == 1
    or (reply == false or reply == 0) and call('exists', key) == 1 then
    return reply
  end
end

-- For a change to one member that concerns nothing but its slice: that slice, and the value that the member has.
---@type fun(c: Collection?, member: string): string?, string|false?
function simple_change(c, member)
  if c and c.snapshots == '' and c.plain == '' then
    local key = slice_key(c.id, index_of(c, member))
    local old = try('hget', key, member)
    if type(old) == 'string' and #old ~= 56 or old == false and call('exists', key) == 1 then
      return key, old
    end
  end
end

-- Nil unless both are integers as Redis writes them, and small enough for Lua.
---@type fun(first: string, second: string): number?
function simple_sum(first, second)
  local left, right = tonumber(first), tonumber(second)
  if left and right and #first < 16 and #second < 16 and string.format('%d %d', left, right) == first .. ' ' .. second then
    return left + right
  end
end

-- HSET, HMSET, HINCRBY or SADD with short arguments, on a plain key that stays one or on a slice with room.
---@type fun(a: Args): any
function quick_write(a)
  local name, weight = a[1]:lower(), 0
  for at = 3, #a do
    local length = #a[at]
    weight = weight + length + 32
    -- These are the lengths of a marker and of a manifest.
    if length >= 52 and (length == 52 or length == 56 or length > rule_for(a[2])) then
      return nil
    end
  end
  local wanted, kind, id, c = name == 'sadd' and 'set' or 'hash', quick_open(a[2])
  if not id then
    local size = kind == wanted and plain_size(kind, a[2]) or 0
    if weight > until_measured or size + #a - 2 > slice_limit(a[2])
      or call('hexists', base .. 'migrating', a[2]) == 1 then
      return nil
    end
    return run_unrounded(a)
  elseif kind ~= wanted or #a ~= (kind == 'hash' and 4 or 3) then
    return nil
  end
  local key, old = simple_change(c, a[3])
  if not (c and key) then
    return nil
  end
  local bytes, reply = a[4] or '', name == 'hmset' and { ok = 'OK' } or old and 0 or 1
  if name == 'hincrby' then
    reply = simple_sum(old or '0', bytes)
    if not reply then
      return nil
    end
    bytes = string.format('%d', reply)
  end
  local count, size = c.count + (old and 0 or 1), c.bytes + #bytes + (old and -#old or #a[3])
  if overfills(c, c.slices, count, size) then
    return nil
  elseif name ~= 'hset' then
    permit(a)
  end
  if kind == 'hash' or not old then
    touch_owner(c)
    call('hset', key, a[3], bytes)
  end
  if size ~= c.bytes or not old then
    c.count, c.bytes, c.is_unsaved = count, size, true
  end
  return reply
end

-- Must follow the last `quick_write` of a script.
---@type fun()
function save_quick_keys()
  for _, c in pairs(quick_keys) do
    if c.is_unsaved then
      save_header(c)
    end
  end
end

-- HDEL or SREM of one member, from a plain key or a slice that is left with others.
---@type fun(a: Args): any
function quick_remove(a)
  local wanted, kind, id, c = a[1]:lower() == 'srem' and 'set' or 'hash', quick_open(a[2])
  if #a > 3 or kind ~= wanted then
    return nil
  elseif not id then
    local is_simple = plain_size(kind, a[2]) > 3 and call('hexists', base .. 'migrating', a[2]) == 0
    return is_simple and run(a) or nil
  end
  local key, old = simple_change(c, a[3])
  if not (c and key) then
    return nil
  end
  permit(a)
  if not old then
    return 0
  end
  local count, size = c.count - 1, c.bytes - #a[3] - #old
  if (c.slices == 1 or overfills(c, c.slices / 4, count, size)) and call('hlen', key) > 1 then
    -- Like `begin_writing`. A user who lacks a right is stopped by this or by the header, before the slice changes.
    call('hdel', base .. 'absent', '')
    touch_owner(c)
    c.count, c.bytes = count, size
    save_header(c)
    call('hdel', key, a[3])
    return 1
  end
end
