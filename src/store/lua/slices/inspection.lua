-- What the subcommands ask about sliced keys.

-- The arguments are keys. Answers for each that is sliced with its type and id, and unless the header is lost, the
-- numbers of its members, of its slices, of the bytes in those, of the bytes in chunked values, and of its snapshots.
---@type fun(keys: string[]): any[]
function describe_sliced(keys)
  local answers = {}
  for at, key in ipairs(keys) do
    local kind, id = recognise(key)
    local c = id and load_collection(id)
    answers[at] = c and { kind, id, c.count, c.slices, c.bytes, c.big, #c.snapshots / 32 }
      or id and { kind, id } or false
  end
  return answers
end

-- The arguments are a key, its id and the first slice to look at. Returns the next, or 0; how many parts are missing;
-- whether Redis may have evicted them; and the ids that have no record.
---@type fun(a: Args): any
function examine_slices(a)
  local key, id, first = a[1], a[2], tonumber(a[3])
  local c, unrecorded, may_evict = load_collection(id), { not load_record(id) and id or nil }, evictable(key) and 1 or 0
  local is_held = select(2, identify(key)) == id
  if not c or not is_held or first >= c.slices then
    return { 0, is_held and not c and 1 or 0, may_evict, unrecorded }
  end
  local stop = math.min(first + (c.big > 0 and 32 or BATCH), c.slices)
  local lacking = stop - first - on_chunks('exists', id, first + 1, stop + 1)
  for index = first, stop - 1 do
    each_chunked(c, index, function(value)
      lacking = lacking + (is_whole(value) and 0 or 1)
      unrecorded[#unrecorded + 1] = not load_record(value.id) and value.id or nil
    end)
  end
  return { stop < c.slices and stop or 0, lacking, may_evict, unrecorded }
end

-- Whether a record of a sliced key's has its use: a collection's, while its key holds it.
---@type fun(record: Record): boolean
function serves_a_key(record)
  if record.kind ~= COLLECTION then
    return load_collection(record.owner:sub(-32)) ~= nil
  end
  return select(2, identify(record.owner)) == record.id
end
