-- From a plain hash or set to a sliced one and back, within one script.

-- A key that was larger than this before the command is left to `morsel migrate`, which does not stall Redis.
MOST_AT_ONCE, MOST_BYTES_AT_ONCE = 20000, 2 ^ 25

-- 1 MiB, less what may be written between two measurements.
PLAIN_BYTES = 2 ^ 20 - 2 ^ 17

---@type fun(kind: Kind, key: string): integer
function plain_size(kind, key)
  return call(kind == 'hash' and 'hlen' or 'scard', key)
end

-- Gives each member of a set the empty value.
---@type fun(kind: Kind, items: string[]): string[]
function as_pairs(kind, items)
  if kind == 'hash' then
    return items
  end
  local paired = {}
  for at, member in ipairs(items) do
    paired[2 * at - 1], paired[2 * at] = member, ''
  end
  return paired
end

---@type fun(kind: Kind, key: string): string[]
function plain_items(kind, key)
  return as_pairs(kind, call(kind == 'hash' and 'hgetall' or 'smembers', key))
end

-- Fields with a TTL would expire unseen in slices. Servers that have no such fields fail the question.
---@type fun(key: string, items: string[]): boolean
function has_field_ttls(key, items)
  for first = 1, #items, BATCH do
    local fields = {}
    for at = first, math.min(first + BATCH - 1, #items), 2 do
      fields[#fields + 1] = items[at]
    end
    local ttls = try('hpttl', key, 'FIELDS', #fields, unpack(fields))
    if failure(ttls) then
      return not ttls.err:lower():find('unknown')
    elseif math.max(unpack(ttls)) >= 0 then
      return true
    end
  end
  return false
end

-- A collection that no key holds yet.
---@type fun(kind: Kind, key: string, items: string[]): Collection
function create_collection(kind, key, items)
  local c = { id = new_id(), key = key, kind = kind, count = #items / 2, bytes = 0, big = 0, slices = 1,
    target = 1 + math.ceil(math.min(slice_limit(key), 5000) / 100), salt = random_digits():sub(1, 8), expiry = 0, unwalked = 0,
    plain = '', snapshots = '', states = {}, changed = true }
  for at = 2, #items, 2 do
    items[at] = keep_value(c, items[at])
    c.bytes = c.bytes + #items[at - 1] + #items[at]
  end
  while overfills(c, c.slices) do
    c.slices = c.slices + 1
  end
  local record, groups = collection_record(c), {}
  save(record)
  count_chunks(record, record.chunks)
  if eviction > ANY_KEY then
    -- An EXPIRE may be about to follow, and until the janitor has seen it, Redis can evict none of this.
    schedule(c.id, now() + 20)
  end
  for at = 1, #items, 2 do
    local index = index_of(c, items[at])
    local group = groups[index] or {}
    groups[index], group[#group + 1], group[#group + 2] = group, items[at], items[at + 1]
  end
  for index = 0, c.slices - 1 do
    write_slice(c, index, groups[index] or {})
  end
  save_header(c)
  return c
end

-- Replaces what a key holds and keeps its deadline. It changes in one step, and nobody hears of a deletion.
---@type fun(key: string, source: string)
function replace_key(key, source)
  call('hdel', base .. 'migrating', key)
  copy_deadline(key, source)
  call('rename', source, key)
end

-- A scratch key with the collection's marker.
---@type fun(c: Collection): string
function new_marker(c)
  local key = scratch_key()
  if c.kind == 'hash' then
    call('sadd', key, marker_head('hash') .. c.id)
  else
    call('hset', key, marker_head('set') .. c.id, '')
  end
  return key
end

---@type fun(kind: Kind, key: string)
function slice_now(kind, key)
  local items = plain_items(kind, key)
  if kind == 'set' or not has_field_ttls(key, items) then
    check_rights()
    replace_key(key, new_marker(create_collection(kind, key, items)))
  end
end

---@type fun(key: string, samples: string): number
function memory_of(key, samples)
  return tonumber(try('memory', 'usage', key, 'SAMPLES', samples)) or 0
end

---@type fun(kind: Kind, key: string): boolean
function has_large_value(kind, key)
  local limit = rule_for(key)
  for _, bytes in ipairs(kind == 'hash' and call('hvals', key) or {}) do
    if #bytes > limit then
      return true
    end
  end
  return false
end

-- What a client wrote must not pass for a marker, so it is sliced whatever its size.
---@type fun(kind: Kind, key: string, size: integer): boolean
function defuse(kind, key, size)
  if size > 2 or not select(2, identify(key)) then
    return false
  end
  local items = plain_items(kind, key)
  local sliced = pcall(function() replace_key(key, new_marker(create_collection(kind, key, items))) end)
  if not sliced then
    call('unlink', key)
    error('ERR morsel: this key looked like the marker of a sliced one, and could not be stored', 0)
  end
  return true
end

-- Slices a plain key that has passed a limit. It had `before` members, and has gained about `weight` bytes.
-- The command that grew it has succeeded, so a failure here only leaves it plain.
---@type fun(kind: Kind, key: string, before: integer, weight: number, got_large_value: boolean?)
function slice_if_large(kind, key, before, weight, got_large_value)
  local limit, size = slice_limit(key), plain_size(kind, key)
  if size == 0 or defuse(kind, key, size) or limit == math.huge or before > MOST_AT_ONCE then
    return
  end
  until_measured = until_measured - weight
  local measured = until_measured < 0
  until_measured = measured and 8192 or until_measured
  -- A hash that was too large already may have field TTLs, and looking for them is too slow to do on every write.
  local is_due = size > limit
    and (before <= limit or measured or kind == 'set' or failure(try('hpttl', key, 'FIELDS', '1', '')))
  if (is_due or got_large_value or measured and memory_of(key, '0') > PLAIN_BYTES)
    and (before == 0 or memory_of(key, '0') < MOST_BYTES_AT_ONCE + weight) then
    pcall(slice_now, kind, key)
  end
end

-- After a command that put a whole plain key under this name. One that only got a new name may be too large to slice.
---@type fun(key: string, was_renamed: boolean?)
function welcome(key, was_renamed)
  if slice_limit(key) then
    local kind = call('type', key).ok
    if kind == 'hash' or kind == 'set' then
      local size = plain_size(kind, key)
      call('hdel', base .. 'migrating', key)
      slice_if_large(kind, key, was_renamed and size or 0, 8193,
        size <= 5000 and memory_of(key, '0') <= PLAIN_BYTES
        and select(2, pcall(has_large_value, kind, key)) == true)
    end
  end
end

-- Adds one slice to a plain key. Returns how many members it had.
---@type fun(c: Collection, index: integer, plain: string): integer
function join_slice(c, index, plain)
  if c.kind == 'set' then
    return in_batches('sadd', plain, read_slice(c, index, 'hkeys')) or 0
  end
  return in_batches('hset', plain, resolve_all(c, read_slice(c, index, 'hgetall'), 2)) or 0
end

-- The collection as one plain hash or set, in a scratch key.
---@type fun(c: Collection): string
function plain_collection(c)
  local plain = large_scratch_key()
  for index = 0, c.slices - 1 do
    join_slice(c, index, plain)
  end
  return plain
end

-- Has the janitor look soon at a collection that its owner may have let go. If the user may not, it looks later.
---@type fun(id: string?)
function hand_over(id)
  if id then
    pcall(function()
      if load_record(id) then
        begin_writing()
        schedule(id, now())
      end
    end)
  end
end
