-- Commands that change one hash or set. Every handler here also serves a key that is not sliced.

-- Keeps the collection that `migrate` is filling up to date. Any of `members` may have changed.
---@type fun(id: string, kind: Kind, key: string, members: string[], first: integer)
function mirror_to_slices(id, kind, key, members, first)
  local c = load_collection(id, key, kind)
  check_rights()
  c.changed, c.is_copy = true, true
  for at = first, #members do
    local bytes = kind == 'hash' and call('hget', key, members[at])
      or kind == 'set' and call('sismember', key, members[at]) == 1 and ''
    if bytes then
      assert(kind == 'set' or not has_field_ttls(key, { members[at] }))
      put(c, members[at], bytes)
    else
      erase(c, members[at])
    end
  end
  save_header(c)
end

-- Notes what a plain key is like before a command changes it. The function returned takes the members that the command
-- may have changed, from a position on, and whether it added any.
---@type fun(kind: Kind, key: string, found: string): fun(members: string[], first: integer, grows: boolean?)
function watch_plain(kind, key, found)
  local covered = slice_limit(key)
  local migration = covered and call('hget', base .. 'migrating', key)
  -- Asked of a new key too, to stop a user who may not before the command has run.
  local before = covered and plain_size(kind, found == kind and key or base .. 'absent') or 0
  return function(members, first, grows)
    if migration and (before == 0 or not pcall(mirror_to_slices, migration, kind, key, members, first)) then
      call('hdel', base .. 'migrating', key)
      migration = nil
    end
    if covered and not grows then
      defuse(kind, key, plain_size(kind, key))
    elseif covered and not migration then
      local weight, longest = 0, 0
      for at = first, #members do
        weight, longest = weight + #members[at] + 32, math.max(longest, #members[at])
      end
      slice_if_large(kind, key, before, weight, kind == 'hash' and longest > rule_for(key))
    end
  end
end

-- A result of HINCRBY that Lua would round is given as text.
---@type fun(a: Args): any
function run_unrounded(a)
  local reply = run(a)
  return type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 and call('hget', a[2], a[3]) or reply
end

-- An emptied collection goes, like any other.
---@type fun(c: Collection)
function finish_change(c)
  if c.changed then
    save_header(c)
    if c.count == 0 then
      call('unlink', c.key)
      hand_over(c.id)
    end
  end
end

-- A command that does not make its key grow works even when Redis is out of memory.
---@type fun(a: Args, grows: boolean, apply: fun(c: Collection): any): any
function changing(a, grows, apply)
  local c, found = open_for(a)
  if c then
    if not grows then
      begin_writing()
    end
    check_rights()
    local reply = apply(c)
    finish_change(c)
    return reply
  end
  local settle = watch_plain(kind_wanted(a), a[2], found)
  local reply = (#a > 4 and run_long or run_unrounded)(a)
  if failure(reply) then
    return reply
  elseif a[1]:lower() == 'spop' then
    settle(type(reply) == 'table' and reply or { reply or nil }, 1)
  else
    -- To WATCH, slicing is a change, so it waits for a command that makes one.
    settle(a, 3, grows and (reply ~= 0 or (' hset hincrby '):find(' ' .. a[1]:lower() .. ' ', 1, true)))
  end
  return reply
end

-- HSET, HMSET and HSETNX.
---@type fun(a: Args): any
function sliced_set(a)
  return changing(a, true, function(c)
    if #a % 2 == 1 then
      return try(a[1], a[2], '', '', '')
    end
    local name, added = a[1]:lower(), 0
    for at = 3, #a, 2 do
      added = added + put(c, a[at], a[at + 1], name == 'hsetnx')
    end
    return name == 'hmset' and { ok = 'OK' } or added
  end)
end

-- Makes a key sliced before its first long value, if it may be. The command has yet to show that it will succeed.
---@type fun(a: Args)
function slice_ahead(a)
  local key, kind, id = a[2], identify(a[2])
  if id or #a % 2 == 1 or slice_limit(key) == math.huge or call('hexists', base .. 'migrating', key) == 1
    or redis.acl_check_cmd and not redis.acl_check_cmd(a[1], key, '', '') then
    return
  elseif kind == 'none' then
    -- On Redis 6.2, this is what keeps a user who may not run the command from leaving an empty hash.
    rehearse({ a[1], key, '', '' }, scratch_key())
    check_rights()
    require_rights({ 'srem', key, '' })
    replace_key(key, new_marker(create_collection('hash', key, {})))
  elseif kind == 'hash' and call('hlen', key) <= MOST_AT_ONCE and memory_of(key, '0') < MOST_BYTES_AT_ONCE
    and (a[1]:lower() ~= 'hsetnx' or call('hexists', key, a[3]) == 0) then
    slice_now(kind, key)
  end
end

-- The same with uploaded values. A hash that has to stay plain gets their bytes, and their chunks are given up.
---@type fun(a: Args): any
function sliced_set_staged(a)
  local evicted = false
  for at = 4, #a, 2 do
    if is_manifest(a[at]) then
      uploads[a[at]] = checked_upload(parse(a[at], a[2]))
      evicted = evicted or uploads[a[at]].evicted
    end
  end
  slice_ahead(a)
  local _, id = identify(a[2])
  for at = 4, #a, 2 do
    if uploads[a[at]] and (evicted or not id) then
      a[at] = evicted and '' or read_whole(parse(a[at], a[2]))
    end
  end
  local reply = sliced_set(a)
  -- Redis has evicted a part of the key before it was written.
  if evicted and not failure(reply) then
    call('unlink', a[2])
    hand_over(id)
  end
  return reply
end

---@type fun(a: Args): any
function sliced_add(a)
  return changing(a, true, function(c)
    local added = 0
    for at = 3, #a do
      added = added + put(c, a[at], '', true)
    end
    return added
  end)
end

-- HDEL and SREM.
---@type fun(a: Args): any
function sliced_remove(a)
  return changing(a, false, function(c)
    local removed = 0
    for at = 3, #a do
      removed = removed + erase(c, a[at])
    end
    return removed
  end)
end

---@type fun(a: Args): any
function sliced_pop(a)
  return changing(a, false, function(c)
    rehearse(a)
    local members = draw(c, tonumber(a[3] or 1))
    for _, member in ipairs(members) do
      erase(c, member)
    end
    return a[3] and members or members[1]
  end)
end

-- HINCRBY and HINCRBYFLOAT. Redis does the sum, in a scratch key. An integer that Lua would round is given as text.
---@type fun(a: Args): any
function sliced_increment(a)
  return changing(a, true, function(c)
    local old, bench = value_of(c, a[3]), scratch_key()
    if old then
      call('hset', bench, a[3], old)
    end
    local reply = rehearse(a, bench)
    local new = call('hget', bench, a[3])
    put(c, a[3], new)
    return type(reply) == 'number' and math.abs(reply) < 2 ^ 53 and reply or new
  end)
end

-- A hash with field TTLs is a plain one.
---@type fun(c: Collection)
function join_for_ttls(c)
  if c.count > MOST_AT_ONCE then
    error('ERR morsel: fields of a sliced hash of more than ' .. MOST_AT_ONCE .. ' cannot have a TTL', 0)
  end
  replace_key(c.key, plain_collection(c))
  hand_over(c.id)
end

-- HGETDEL, HGETEX, HSETEX and the HEXPIRE family. The command runs on a scratch hash with those fields that any of its
-- arguments names, and what it changed there is carried over.
---@type fun(a: Args): any
function sliced_fields(a)
  local name = a[1]:lower()
  return changing(a, name == 'hsetex', function(c)
    local bench, old = scratch_key(), {}
    call('hset', bench, random_digits(), '')
    for at = 3, #a do
      old[a[at]] = value_of(c, a[at])
      if old[a[at]] then
        call('hset', bench, a[at], old[a[at]])
      end
    end
    local reply = rehearse(a, bench)
    if has_field_ttls(bench, call('hgetall', bench)) then
      join_for_ttls(c)
      return run(a)
    elseif name == 'hsetex' and reply == 1 then
      touch_owner(c)
    end
    for at = 3, #a do
      local field, new = a[at], call('hget', bench, a[at])
      if new and new ~= old[field] then
        put(c, field, new)
      elseif old[field] and not new then
        erase(c, field)
      end
      old[field] = new
    end
    return reply
  end)
end

-- Runs a handler unless the command would pass the `max_elements` of its key's rule.
---@type fun(handler: function): fun(a: Args): any
function sliced_within_limit(handler)
  ask = function(name, key, member)
    local c = open(key)
    if not c then
      return try(unpack({ name, key, member }))
    end
    return c.kind ~= kind_wanted({ name }) and { err = WRONG_TYPE } or member and has_member(c, member) or c.count
  end
  return function(a, usual) return past_limit(a, handler, usual) or handler(a, usual) end
end
