-- Commands that read one hash or set. Every handler here also serves a key that is not sliced.

WRONG_TYPE = 'WRONGTYPE Operation against a key holding the wrong kind of value'

-- Runs a handler. Where a key that has lost a part cannot be removed, it must not pass for absent either: its other
-- members would still be seen.
---@type fun(handler: function, a: Args, usual: function): any
function serve_sliced(handler, a, usual)
  local done, reply = pcall(handler, a, usual)
  if done then
    return reply
  elseif reply == LOST and missing.key and evictable(missing.key) and select(2, classify(missing.key))
    and (not pcall(begin_writing) or redis.acl_check_cmd and not redis.acl_check_cmd('unlink', missing.key)) then
    return { err = 'TRYAGAIN morsel: Redis has evicted a part of this key, and the rest will be removed soon' }
  end
  error(reply, 0)
end

---@type fun(a: Args): Kind
function kind_wanted(a)
  return a[1]:find('^[Hh]') and 'hash' or 'set'
end

-- A command whose members may be more than Lua can pass at once.
---@type fun(a: Args): any
function run_long(a)
  if #a < 7000 then
    return run(a)
  elseif not (' hset hmset hdel hmget sadd srem smismember '):find(' ' .. a[1]:lower() .. ' ', 1, true) then
    return { err = 'ERR morsel: under a slicing rule, this command takes fewer than 7000 arguments' }
  elseif #a % 2 == 1 and a[1]:lower():find('set') then
    return try(a[1], a[2], '', '', '')
  end
  return in_batches(a[1], a[2], a, 3)
end

-- Runs the command on another key, so that Redis checks its arguments. Raises what it has to say against them.
---@type fun(a: Args, key: string?): any
function rehearse(a, key)
  local owner = a[2]
  a[2] = key or base .. 'absent'
  local reply = run_long(a)
  a[2] = owner
  return failure(reply) and error(reply.err, 0) or reply
end

-- A key that no command for hashes or sets accepts. Where nothing can be written, one of the ledger's serves.
---@type fun(): string
function wrong_key()
  local key = scratch_key()
  return failure(try('set', key, '')) and base .. 'due' or key
end

-- Nil for a key that is not sliced.
---@type fun(a: Args): Collection?, string
function open_for(a)
  local c, kind = open(a[2])
  if c and kind ~= kind_wanted(a) then
    rehearse(a, wrong_key())
    error(WRONG_TYPE, 0)
  elseif c then
    permit(a)
  end
  return c, kind
end

---@type fun(a: Args, answer: fun(c: Collection): any): any
function reading(a, answer)
  local c = open_for(a)
  if c then
    return answer(c)
  end
  return run_long(a)
end

---@type fun(c: Collection, member: string): integer
function has_member(c, member)
  local key = filled(c, index_of(c, member))
  return key and call('hexists', key, member) or 0
end

---@type fun(a: Args, answer: fun(c: Collection, member: string): any): any
function reading_each(a, answer)
  return reading(a, function(c)
    local replies = {}
    for at = 3, #a do
      replies[at - 2] = answer(c, a[at])
    end
    return replies
  end)
end

---@type fun(a: Args): any
function sliced_size(a)
  return reading(a, function(c) return c.count end)
end

---@type fun(a: Args): any
function sliced_get(a)
  return reading(a, function(c) return value_of(c, a[3]) end)
end

---@type fun(a: Args): any
function sliced_gets(a)
  return reading_each(a, value_of)
end

-- For the proxy, which streams a long value itself: it gets an array with the manifest.
---@type fun(c: Collection, member: string): string|false|string[]
function view_of(c, member)
  local stored = stored_value(c, member)
  local value = chunked_field(c, stored)
  if value and value.length > 2 ^ 17 then
    return is_whole(value) and { stored } or lose(value)
  end
  return resolve(c, stored)
end

---@type fun(a: Args): any
function sliced_view(a)
  return reading(a, function(c) return view_of(c, a[3]) end)
end

---@type fun(a: Args): any
function sliced_views(a)
  return reading_each(a, view_of)
end

---@type fun(a: Args): any
function sliced_test(a)
  return reading(a, function(c) return has_member(c, a[3]) end)
end

---@type fun(a: Args): any
function sliced_tests(a)
  return reading_each(a, has_member)
end

---@type fun(a: Args): any
function sliced_strlen(a)
  return reading(a, function(c)
    local stored = stored_value(c, a[3]) or ''
    local value = chunked_field(c, stored)
    return value and value.length or #stored
  end)
end

-- HTTL and its relatives, and HPERSIST. No field of a sliced hash has a TTL.
---@type fun(a: Args): any
function sliced_no_ttl(a)
  return reading(a, function(c)
    local replies = {}
    rehearse(a)
    for at = 5, #a do
      replies[at - 4] = has_member(c, a[at]) - 2
    end
    return replies
  end)
end

-- What HGETALL, HKEYS, HVALS or SMEMBERS answers.
---@type fun(c: Collection, name: string): string[]
function list_members(c, name)
  local all, size = {}, 0
  name = name:lower() == 'smembers' and 'hkeys' or name:lower()
  for index = 0, c.slices - 1 do
    local items = read_slice(c, index, name)
    for _, item in ipairs(name == 'hkeys' and items or resolve_all(c, items, name == 'hvals' and 1 or 2)) do
      size = size + 1
      all[size] = item
    end
  end
  return all
end

---@type fun(a: Args): any
function sliced_list(a)
  return reading(a, function(c) return list_members(c, a[1]) end)
end
