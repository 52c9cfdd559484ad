-- Under a volatile-* policy, the parts of a collection carry a deadline exactly while their owner has one.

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

---@type fun(c: Collection, record: Record, expiry: number)
function change_expiry(c, record, expiry)
  set_expiry(record, expiry)
  c.expiry, c.unwalked = expiry, c.slices
  stamp_key(c, chunk_key(c.id, 0))
end

-- Goes on through at most `most` slices that have yet to learn of a new deadline, or of the collection's end.
---@type fun(c: Collection, most: number)
function walk(c, most)
  for _ = 1, math.min(most, c.unwalked) do
    c.unwalked = c.unwalked - 1
    if c.expiry >= 0 then
      stamp_slice(c, c.unwalked)
    else
      each_chunked(c, c.unwalked, function(value) retire(load_record(value.id) or { state = RETIRED }) end)
    end
  end
  save_header(c)
end

-- A key without a TTL must not be left with chunks that Redis may evict, or has.
---@type fun(a: Args, usual: Usual): any
function sliced_persist(a, usual)
  local c = open(a[2])
  if c and c.expiry > 0 then
    check_whole(c, true)
  end
  local reply = usual(a)
  if c and (c.expiry > 0 or c.unwalked > 0) and not failure(reply) then
    begin_writing()
    change_expiry(c, collection_record(c), 0)
    walk(c, math.huge)
  end
  return reply
end

-- Slices must not expire before their owner. Any other change of their deadline can wait for a janitor.
---@type fun(a: Args, usual: Usual): any
function sliced_expire(a, usual)
  local reply = usual(a)
  local c = reply == 1 and eviction == BY_TTL and open(a[2])
  local ttl = c and call('pttl', a[2])
  if c and c.expiry > 0 and (c.expiry < now() + ttl + 1000 or c.unwalked > 0) then
    begin_writing()
    change_expiry(c, collection_record(c), expiry_for(ttl))
    walk(c, math.huge)
  end
  return reply
end
