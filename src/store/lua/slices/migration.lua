-- Slices a large key, or joins it again, in short steps while clients go on using it; see audit/slices.rs.
--
-- The key keeps its data until the last step. Meanwhile writers change the copy too, and a copy that is given up is
-- freed once its lease has lapsed.

INTERRUPTED = 'TRYAGAIN morsel: the key was replaced, or lost a part, while it was copied'
FIELD_TTLS = 'ERR morsel: a hash whose fields have TTLs is not sliced'

---@type fun(record: Record)
function extend_lease(record)
  record.readers, record.leased = 1, now() + LEASE_TERM
  save(record)
end

-- Like `classify`, but the ledger makes up for a rule that Redis has lost.
---@type fun(key: string): string, string?
function recognise(key)
  local kind, id = identify(key)
  return kind, id and (slice_limit(key) or (load_record(id) or {}).owner == key) and id or nil
end

-- The arguments are keys. Answers for each plain one that has passed a limit with the memory that it takes.
---@type fun(keys: string[]): any[]
function oversized_collections(keys)
  local answers = {}
  for at, key in ipairs(keys) do
    local kind, id = identify(key)
    local size = not id and (kind == 'hash' or kind == 'set') and plain_size(kind, key)
    local memory = size and memory_of(key, size > 5000 and '100' or '0')
    answers[at] = size and (size > slice_limit(key) or memory > PLAIN_BYTES or has_large_value(kind, key)) and memory
  end
  return answers
end

-- The argument is a key. Returns the id of an empty collection, or nothing unless the key is a plain hash or set.
---@type fun(a: Args): any
function begin_slicing(a)
  local key = a[1]
  local kind, id = identify(key)
  if id or kind ~= 'hash' and kind ~= 'set' then
    return false
  elseif (slice_limit(key) or math.huge) == math.huge then
    return { err = 'ERR morsel: no slicing rule is in force for this key' }
  end
  local c = create_collection(kind, key, {})
  extend_lease(collection_record(c))
  hand_over(call('hget', base .. 'migrating', key) or nil)
  call('hset', base .. 'migrating', key, c.id)
  return c.id
end

---@type fun(key: string, id: string): Collection
function resume_slicing(key, id)
  local kind, sliced = identify(key)
  local c = not sliced and (kind == 'hash' or kind == 'set') and call('hget', base .. 'migrating', key) == id
    and load_collection(id, key, kind) or error(INTERRUPTED, 0)
  c.changed = true
  extend_lease(collection_record(c))
  return c
end

-- Makes some of the slices that the copy will need: splitting them while they are empty moves nothing.
-- The arguments are the key and the id. Returns 1 while there are more to make.
---@type fun(a: Args): any
function sizing_step(a)
  local c = resume_slicing(a[1], a[2])
  local wanted = plain_size(c.kind, c.key) / c.target
  for _ = 1, math.min(wanted - c.slices, 100) do
    if not add_slice(c) then
      return { err = INTERRUPTED }
    end
  end
  save_header(c)
  return wanted - c.slices >= 1 and 1 or 0
end

-- The arguments are the key, the id, a cursor and a count. Returns the next cursor, and the members and bytes seen.
---@type fun(a: Args, visit: fun(c: Collection, member: string, bytes: string): any): any
function slicing_step(a, visit)
  local c, bytes = resume_slicing(a[1], a[2]), 0
  local page = call(c.kind == 'hash' and 'hscan' or 'sscan', c.key, a[3], 'COUNT', a[4])
  local items = as_pairs(c.kind, page[2])
  if c.kind == 'hash' and has_field_ttls(c.key, items) then
    return { err = FIELD_TTLS }
  end
  for at = 1, #items, 2 do
    bytes = bytes + #items[at] + #items[at + 1]
    visit(c, items[at], items[at + 1])
  end
  save_header(c)
  return { page[1], #items / 2, bytes }
end

---@type fun(a: Args): any
function copy_step(a)
  return slicing_step(a, put)
end

---@type fun(a: Args): any
function verify_step(a)
  return slicing_step(a, function(c, member, bytes) return value_of(c, member) == bytes or error(INTERRUPTED, 0) end)
end

-- The old key is unlinked under another name: Redis would free one that it overwrites at once.
---@type fun(a: Args): any
function finish_slicing(a)
  local c = resume_slicing(a[1], a[2])
  if c.count ~= plain_size(c.kind, c.key) then
    return { err = INTERRUPTED }
  end
  local marker, record = new_marker(c), collection_record(c)
  copy_deadline(c.key, marker)
  record.readers = 0
  save(record)
  call('hdel', base .. 'migrating', c.key)
  call('rename', c.key, scratch_key())
  call('rename', marker, c.key)
  hand_over(c.id)
  return c.count
end

-- Gives up the copy of a key at once. The arguments are the key and the id.
---@type fun(a: Args): any
function cancel_slicing(a)
  if call('hget', base .. 'migrating', a[1]) == a[2] then
    call('hdel', base .. 'migrating', a[1])
  end
  hand_over(a[2])
  return 0
end

-- The arguments are the key, the id for its plain copy, and the next hash. Returns the hash after that, which is 0 once
-- the key is plain; or nothing, if it was not sliced.
---@type fun(a: Args): any
function join_some(a)
  local key, id, hash = a[1], a[2], tonumber(a[3])
  local kind, sliced = recognise(key)
  local c = sliced and (load_collection(sliced, key, kind) or lose_collection(sliced, key))
  local plain, record = chunk_key(id, 0), load_record(id)
  if not c then
    return hash > 0 and { err = INTERRUPTED }
  elseif hash == 0 then
    c.plain, record = id, enroll(id, UPLOADING, 1, c.bytes + c.big, c.key)
    count_chunks(record, 1)
  elseif c.plain ~= id or not record or record.state ~= UPLOADING or call('exists', plain) == 0 then
    return { err = INTERRUPTED }
  end
  record.leased = now() + LEASE_TERM
  save(record)
  local joined = 0
  repeat
    local index, next_hash = scan_step(c, hash)
    joined, hash = joined + join_slice(c, index, plain), next_hash
  until hash == 0 or joined >= (c.bytes + c.big < 256 * c.count and 500 or 1)
  if hash > 0 then
    save_header(c)
    return hash
  elseif plain_size(c.kind, plain) ~= c.count then
    return { err = INTERRUPTED }
  end
  replace_key(c.key, plain)
  count_chunks(record, -1)
  strike(record)
  hand_over(c.id)
  return 0
end

-- A key that has lost a part to eviction goes.
---@type fun(a: Args): any
function join_step(a)
  return emulate(join_some, a)
end
