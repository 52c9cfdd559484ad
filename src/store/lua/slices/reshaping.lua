-- Writes slices, and splits and merges them as a collection grows and shrinks.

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
