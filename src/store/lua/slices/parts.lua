-- Opens a sliced collection and reads its slices. A part that is missing raises a loss, and never passes for empty.

-- Kinds of ledger records, besides a string's 0. A former value is one that only snapshots still show.
COLLECTION, FIELD_VALUE, FORMER_VALUE, SNAPSHOT = 1, 2, 3, 4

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

-- Redis may have evicted the record; the header is enough to write it again.
---@type fun(c: Collection): Record
function collection_record(c)
  local record = load_record(c.id) or enroll(c.id, LIVE, c.slices + 1, c.bytes, c.key)
  record.kind = COLLECTION
  return record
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
