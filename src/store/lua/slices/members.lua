-- Reading and changing the members of a sliced collection. A set's members have the empty value.

-- Kinds of ledger records, besides a string's 0. A former value is one that only snapshots still show.
COLLECTION, FIELD_VALUE, FORMER_VALUE, SNAPSHOT = 1, 2, 3, 4

ID_PATTERN = ('.'):rep(32)

-- Runs a command on many arguments, and adds up or joins the replies.
---@type fun(name: string, key: string, items: string[], first: integer?): any
function in_batches(name, key, items, first)
  local sum
  for from = first or 1, #items, BATCH do
    local reply = call(name, key, unpack(items, from, math.min(from + BATCH - 1, #items)))
    if type(reply) == 'number' then
      sum = (sum or 0) + reply
    elseif sum then
      for _, item in ipairs(reply) do
        sum[#sum + 1] = item
      end
    else
      sum = reply
    end
  end
  return sum
end

---@type fun(id: string, key: string, chunks: integer?)
function lose_collection(id, key, chunks)
  lose({ id = id, key = key, chunks = chunks or 1, length = 0, stride = 0, codec = 0, spread = false, manifest = '' })
end

-- The type that clients see, and the id of a sliced key. What looks like a marker under no rule is a client's data.
---@type fun(key: string): string, string?
function classify(key)
  if slice_limit(key) then
    check_slot(key)
    return identify(key)
  end
  return call('type', key).ok
end

-- The collection if the key is sliced, and its type in any case.
---@type fun(key: string): Collection?, string
function open(key)
  local kind, id = classify(key)
  return id and (load_collection(id, key, kind) or lose_collection(id, key)), kind
end

---@type fun(c: Collection, index: integer): string
function state_of(c, index)
  c.states[index] = c.states[index] or call('type', slice_key(c.id, index)).ok
  return c.states[index]
end

-- The key of a slice, or false if it is empty.
---@type fun(c: Collection, index: integer): string|false
function filled(c, index)
  if state_of(c, index) == 'none' then
    lose_collection(c.id, c.key, c.slices + 1)
  end
  return c.states[index] == 'hash' and slice_key(c.id, index)
end

-- HGETALL, HKEYS or HVALS of one slice, as it is stored.
---@type fun(c: Collection, index: integer, name: string): string[]
function read_slice(c, index, name)
  local key = filled(c, index)
  return key and call(name, key) or {}
end

-- What a slice holds for a member, or false; and which slice that is.
---@type fun(c: Collection, member: string): string|false, integer
function stored_value(c, member)
  local index = index_of(c, member)
  local key = filled(c, index)
  return key and call('hget', key, member), index
end

---@type fun(c: Collection, stored: string|false): Value|false
function chunked_field(c, stored)
  return c.big > 0 and is_manifest(stored) and parse(stored, c.key)
end

---@type fun(c: Collection, stored: string|false): string|false
function resolve(c, stored)
  local value = chunked_field(c, stored)
  return value and read_whole(value) or stored
end

---@type fun(c: Collection, member: string): string|false
function value_of(c, member)
  return resolve(c, (stored_value(c, member)))
end

-- Turns the manifests among a slice's fields and values, or values alone, into bytes.
---@type fun(c: Collection, items: string[], step: integer): string[]
function resolve_all(c, items, step)
  for at = step, c.big > 0 and #items or 0, step do
    items[at] = resolve(c, items[at])
  end
  return items
end

-- Shows `visit` each chunked value of a slice, with its field.
---@type fun(c: Collection, index: integer, visit: fun(value: Value, field: string): any)
function each_chunked(c, index, visit)
  local items = c.big > 0 and state_of(c, index) == 'hash' and read_slice(c, index, 'hgetall') or {}
  for at = 2, #items, 2 do
    if is_manifest(items[at]) then
      visit(parse(items[at], c.key), items[at - 1])
    end
  end
end

-- Raises a loss unless every slice is there, and with `values`, every chunked value.
---@type fun(c: Collection, values: boolean)
function check_whole(c, values)
  if on_chunks('exists', c.id, 0, c.slices + 1) <= c.slices then
    lose_collection(c.id, c.key, c.slices + 1)
  end
  for index = 0, values and c.big > 0 and c.slices - 1 or -1 do
    each_chunked(c, index, function(value) return is_whole(value) or lose(value) end)
  end
end

-- Redis may have evicted the record; the header is enough to write it again.
---@type fun(c: Collection): Record
function collection_record(c)
  local record = load_record(c.id) or enroll(c.id, LIVE, c.slices + 1, c.bytes, c.key)
  record.kind = COLLECTION
  return record
end

---@type fun(record: Record, expiry: number)
function set_expiry(record, expiry)
  count_chunks(record, -record.chunks)
  record.expiry = expiry
  count_chunks(record, record.chunks)
  save(record)
end

---@type fun(c: Collection, key: string)
function stamp_key(c, key)
  if c.expiry > 0 then
    call('pexpireat', key, string.format('%d', c.expiry))
  else
    call('persist', key)
  end
end

---@type fun(c: Collection, record: Record?)
function stamp_value(c, record)
  if record and record.expiry ~= c.expiry then
    set_expiry(record, c.expiry)
    stamp_expiry(record, 0)
  end
end

-- Gives a slice and its chunked values the collection's deadline.
---@type fun(c: Collection, index: integer)
function stamp_slice(c, index)
  stamp_key(c, slice_key(c.id, index))
  each_chunked(c, index, function(value) stamp_value(c, load_record(value.id)) end)
end

-- Makes a chunked value the collection's, whatever name that has now or later.
---@type fun(c: Collection, value: Value, record: Record): string
function adopt_value(c, value, record)
  record.kind, record.state, record.leased, record.owner = FIELD_VALUE, LIVE, 0, base .. 'f:' .. c.id
  save(record)
  stamp_value(c, record)
  c.big = c.big + value.length
  return value.manifest
end

-- The records of the values that the proxy has uploaded for this command, by their manifests.
---@type table<string, Record>
uploads = {}

-- What a slice is to hold for a value.
---@type fun(c: Collection, bytes: string): string
function keep_value(c, bytes)
  if uploads[bytes] then
    return adopt_value(c, parse(bytes), uploads[bytes])
  elseif #bytes >= 56 and (#bytes > rule_for(c.key) or is_manifest(bytes)) then
    return adopt_value(c, store(c.key, bytes))
  end
  return bytes
end

-- A snapshot may still show the value, and then the janitor waits for it.
---@type fun(c: Collection, stored: string|false)
function drop_value(c, stored)
  local value = chunked_field(c, stored)
  if value then
    local record = load_record(value.id) or enroll(value.id, LIVE, value.chunks, value.length, base .. 'f:' .. c.id)
    c.big = c.big - value.length
    if c.snapshots == '' then
      return retire(record)
    end
    record.kind, record.since = FORMER_VALUE, now()
    save(record)
    schedule(record.id, now() + FIRST_LOOK)
  end
end

-- Without its bits, a snapshot needs no copies and can be read no more.
---@type fun(id: string)
function remove_bits(id)
  if call('unlink', chunk_key(id, 0)) == 1 then
    call('hincrby', base .. 'totals', 'chunks', '-1')
  end
end

-- Comes before any change to a slice. Each snapshot that still reads the slice itself gets a copy.
---@type fun(c: Collection, index: integer): string
function prepare_slice(c, index)
  local key = slice_key(c.id, index)
  touch_owner(c)
  for id in c.snapshots:gmatch(ID_PATTERN) do
    local unchanged = chunk_key(id, 0)
    if call('getbit', unchanged, index) == 1 then
      local record = load_record(id)
      if record and kept_until(record) > now() then
        record.chunks = record.chunks + 1
        save(record)
        count_chunks(record, 1)
        call('copy', key, slice_key(id, index))
        call('persist', slice_key(id, index))
        call('setbit', unchanged, index, 0)
      else
        remove_bits(id)
      end
    end
  end
  return key
end

-- Writes a slice that does not exist.
---@type fun(c: Collection, index: integer, items: string[])
function write_slice(c, index, items)
  local key = slice_key(c.id, index)
  c.states[index] = in_batches('hset', key, items) and 'hash' or call('set', key, '') and 'string'
  if c.expiry > 0 then
    stamp_key(c, key)
  end
end

---@type fun(c: Collection, index: integer, items: string[])
function add_to_slice(c, index, items)
  local key = prepare_slice(c, index)
  if filled(c, index) then
    in_batches('hset', key, items)
  else
    call('unlink', key)
    write_slice(c, index, items)
  end
end

---@type fun(c: Collection, index: integer, members: string[])
function take_from_slice(c, index, members)
  local key = prepare_slice(c, index)
  in_batches('hdel', key, members)
  if call('exists', key) == 0 then
    write_slice(c, index, {})
  end
end

---@type fun(c: Collection, change: integer)
function resize(c, change)
  local record = collection_record(c)
  c.slices = c.slices + change
  c.unwalked, record.chunks, record.bytes = math.min(c.unwalked, c.slices), c.slices + 1, c.bytes
  save(record)
  count_chunks(record, change)
end

-- Adds a slice, which takes half the range of an older one. Returns false if that is lost; others will notice.
---@type fun(c: Collection): boolean
function add_slice(c)
  local new, members, moved = c.slices, {}, {}
  local old = slice_at(new, new)
  if state_of(c, old) == 'none' then
    return false
  end
  local items = read_slice(c, old, 'hgetall')
  for at = 1, #items, 2 do
    if index_of(c, items[at], new + 1) == new then
      members[#members + 1], moved[#moved + 1], moved[#moved + 2] = items[at], items[at], items[at + 1]
    end
  end
  resize(c, 1)
  write_slice(c, new, moved)
  if members[1] then
    take_from_slice(c, old, members)
  end
  if c.unwalked > 0 then
    stamp_slice(c, new)
  end
  return true
end

-- Undoes the last `add_slice`.
---@type fun(c: Collection): boolean
function remove_slice(c)
  local last = c.slices - 1
  local heir = slice_at(last, last)
  if state_of(c, last) == 'none' or state_of(c, heir) == 'none' then
    return false
  end
  local items = read_slice(c, last, 'hgetall')
  if items[1] then
    add_to_slice(c, heir, items)
  end
  call('unlink', prepare_slice(c, last))
  resize(c, -1)
  return true
end

-- Keeps the copy that `restore` is making up to date. One that is gone has been given up.
---@type fun(c: Collection, member: string, bytes: string?)
function mirror_to_plain(c, member, bytes)
  local plain = chunk_key(c.plain, 0)
  if call('exists', plain) == 0 then
    c.plain = ''
  elseif c.kind == 'set' then
    call(bytes and 'sadd' or 'srem', plain, member)
  else
    call(bytes and 'hset' or 'hdel', plain, unpack({ member, bytes }))
  end
end

-- Returns 1 if the member is new. With `only_new`, one that exists is left alone.
---@type fun(c: Collection, member: string, bytes: string, only_new: boolean?): integer
function put(c, member, bytes, only_new)
  local old, index = stored_value(c, member)
  if old and only_new then
    return 0
  end
  touch_owner(c)
  local stored = keep_value(c, bytes)
  add_to_slice(c, index, { member, stored })
  drop_value(c, old)
  c.count, c.bytes = c.count + (old and 0 or 1), c.bytes + #stored + (old and -#old or #member)
  if c.plain ~= '' then
    mirror_to_plain(c, member, uploads[bytes] and resolve(c, stored) or bytes)
  end
  while overfills(c, c.slices) and add_slice(c) do end
  return old and 0 or 1
end

-- For one member. A copy whose key shrank while it was made has many slices to spare.
MOST_MERGES = 16

-- Returns 1 if the member was there.
---@type fun(c: Collection, member: string): integer
function erase(c, member)
  local old, index = stored_value(c, member)
  if not old then
    return 0
  end
  take_from_slice(c, index, { member })
  drop_value(c, old)
  c.count, c.bytes = c.count - 1, c.bytes - #member - #old
  if c.plain ~= '' then
    mirror_to_plain(c, member)
  end
  for _ = 1, c.is_copy and 0 or MOST_MERGES do
    if c.slices == 1 or overfills(c, c.slices / 4) or not remove_slice(c) then
      break
    end
  end
  return 1
end

-- A change that stopped halfway for want of a right would leave the slices at odds with the header.
---@type fun()
function check_rights()
  local key = base .. 'absent'
  for name, count in pairs(redis.acl_check_cmd and { hset = 3, hdel = 2, hincrby = 3, hgetall = 1, set = 2, unlink = 1,
    exists = 1, zadd = 3, zcard = 1, time = 0, copy = 2, getbit = 2, setbit = 3, persist = 1, pexpireat = 2 } or {}) do
    if not redis.acl_check_cmd(name, unpack({ key, key, key }, 1, count)) then
      error('NOPERM morsel: to change a sliced key, this user needs the ACL rule +' .. name, 0)
    end
  end
end
