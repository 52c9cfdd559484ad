-- For the subcommands: what the ledger holds, and clearing it out where no janitor runs.

SHARD_COUNT = 4096

-- The first shard from `number` on that is worth a look. A cluster has too many ledgers to try every shard of each.
---@type fun(number: integer): integer
function next_shard(number)
  local listed = placement > 0 and call('zcard', base .. 'due') or 0
  if listed == 0 or listed > 64 then
    return number
  end
  local first = SHARD_COUNT
  for _, shard in ipairs(call('zrange', base .. 'due', 0, -1)) do
    first = tonumber(shard, 16) >= number and math.min(first, tonumber(shard, 16)) or first
  end
  return first
end

-- Shows `visit` the records of some shards, from number `from` on. It returns true to have a shard shown again.
-- Returns the number to go on from, or -1 at the end.
---@type fun(from: string, visit: fun(records: Record[], shard: string): boolean?): integer
function walk_ledger(from, visit)
  local number, seen = next_shard(tonumber(from)), 0
  while number < SHARD_COUNT and seen < 200 do
    local shard = string.format('%03x', number)
    local fields, records = call('hgetall', base .. 'l:' .. shard), {}
    for at = 1, #fields, 2 do
      records[#records + 1] = unpack_record(fields[at], fields[at + 1])
    end
    if visit(records, shard) then
      return number
    end
    number, seen = next_shard(number + 1), seen + 0.5 + #records
  end
  return number < SHARD_COUNT and number or -1
end

-- About how much a compressed value holds. MEMORY USAGE makes no chunk look used.
---@type fun(value: Value?): number?
function compressed_size(value)
  if value and value.codec > 0 then
    local samples, sum = math.min(value.chunks, 4), 0
    for sample = 0, samples - 1 do
      local index = math.floor(sample * value.chunks / samples)
      local usage = try('memory', 'usage', chunk_key(value.id, index))
      sum = sum + (type(usage) == 'number' and math.min(usage / chunk_length(value, index), 1) or 1)
    end
    return math.floor(value.length * sum / samples)
  end
end

-- Returns where to go on, then for each value that is in use: the owner, the manifest, the PTTL, the size if it is
-- compressed, and 1 if it is spread. Where the owner is no string, and so may be a sliced key, the manifest is nil.
---@type fun(from: string): any[]
function list_values(from)
  local found = {}
  local next_from = walk_ledger(from, function(records)
    for _, record in ipairs(records) do
      local head = record.state == LIVE and peek(record.owner)
      if head == nil or is_manifest(head) and id_in(head) == record.id then
        local size = head and record.parts == 0 and compressed_size(parse_own(head))
        found[#found + 1] = { record.owner, head or false, call('pttl', record.owner), size or -1, math.min(record.parts, 1) }
      end
    end
  end)
  return { next_from, found }
end

-- Returns where to go on, then the number and the bytes of the values that no key holds: first all of them, then those
-- that a janitor should have freed `slack` milliseconds ago.
---@type fun(from: string, slack: string): number[]
function count_orphans(from, slack)
  local counts = { 0, 0, 0, 0, 0 }
  counts[1] = walk_ledger(from, function(records, shard)
    for _, record in ipairs(records) do
      if record.state >= RETIRED or record.state == LIVE and record.kind ~= PART
        and not (record.kind == 0 and holds(record.owner, record.id) or record.kind > 0 and serves_a_key(record))
        or record.state == UPLOADING and record.leased <= now() then
        local due = tonumber(call('zscore', base .. 'd:' .. shard, record.id)) or 0
        for at = 2, math.max(due, record.since, record.leased) + slack < now() and 4 or 2, 2 do
          counts[at], counts[at + 1] = counts[at] + 1, counts[at + 1] + record.bytes
        end
      end
    end
  end)
  return counts
end

-- Applies the janitor's rule to every record, due or not, and frees what is past its grace.
-- Returns where to go on, then how many values are in use, being uploaded, and retired but not yet free.
---@type fun(from: string, grace: string): integer[]
function settle_ledger(from, grace)
  begin_writing()
  local counts, left = { 0, 0, 0, 0 }, allowance * 2
  counts[1] = walk_ledger(from, function(records, shard)
    local kept = {}
    for _, record in ipairs(records) do
      local wanted = record.state < RETIRED and look(record)
      if wanted or kept_until(record) > now() or record.since > now() - grace then
        local in_use = record.state == LIVE and (record.kind == 0 or record.kind == COLLECTION and serves_a_key(record))
        kept[#kept + 1] = in_use and 2 or record.state < RETIRED and 3 or 4
      else
        allowance = left
        if not free(record) or allowance <= 0 then
          return true
        end
        left = allowance
      end
    end
    for _, at in ipairs(kept) do
      counts[at] = counts[at] + 1
    end
    -- Redis may have evicted the records and left their schedule.
    if not kept[1] and call('zscore', base .. 'due', shard) then
      call('unlink', base .. 'd:' .. shard)
      close_shard_if_empty(shard)
    end
  end)
  return counts
end

-- The arguments are keys of morsel's. Removes them and returns 1, unless a value has entered the ledger.
---@type fun(): integer
function remove_own_keys()
  if call('exists', base .. 'due') == 1 then
    return 0
  end
  call('unlink', unpack(ARGV))
  return 1
end

-- The arguments are keys of chunks. Returns those that exist and have no record.
---@type fun(): string[]
function unrecorded_chunks()
  local found, recorded = {}, {}
  for _, key in ipairs(ARGV) do
    local id = key:sub(#base + 3, #base + 34)
    recorded[id] = recorded[id] or load_record(id) and 1 or 0
    if recorded[id] == 0 and call('exists', key) == 1 then
      found[#found + 1] = key
    end
  end
  return found
end

-- The same, but it removes them.
---@type fun(): integer
function remove_unrecorded_chunks()
  local keys = unrecorded_chunks()
  if not keys[1] then
    return 0
  end
  call('unlink', unpack(keys))
  if call('exists', base .. 'totals') == 1 then
    call('hincrby', base .. 'totals', 'chunks', -#keys)
  end
  for _, key in ipairs(keys) do
    local id = key:sub(#base + 3, #base + 34)
    if call('zrem', base .. 'd:' .. id:sub(1, 3), id) == 1 then
      close_shard_if_empty(id:sub(1, 3))
    end
  end
  return #keys
end

-- Writes the record of a key's value again, so that a janitor will see its end.
---@type fun(key: string)
function record_again(key)
  local value = chunked_here(key)
  if value then
    begin_writing()
    record_of(value)
  end
end

-- Looks at the chunks of a value from number `from` up to `to`. Returns nothing if the key holds another value now.
-- Otherwise: how many are missing or short, whether Redis may have evicted them, whether the value has a record, its
-- readers, and whether its chunks are in other slots instead.
---@type fun(manifest: string, key: string, from: string, to: string): integer[]
function examine_value(manifest, key, from, to)
  if peek(key) ~= manifest then
    return {}
  end
  local value, lacking, may_go = parse(manifest, key), 0, evictable(key)
  local spread = is_spread(value)
  if may_go and not spread then
    -- STRLEN would make them look used.
    lacking = to - from - on_chunks('exists', value.id, tonumber(from), tonumber(to))
  elseif not spread then
    for index = tonumber(from), to - 1 do
      lacking = lacking + (has_chunk(value, index) and 0 or 1)
    end
  end
  local record = load_record(value.id)
  return { lacking, may_go and 1 or 0, record and 1 or 0, record and record.readers or 0, spread and 1 or 0 }
end

-- Takes or renews the lease on a duty. Returns 1 if this morsel has it.
---@type fun(name: string, term: string, duty: string): integer
function claim_duty(name, term, duty)
  local key = base .. duty
  if (call('get', key) or name) ~= name then
    return 0
  end
  begin_writing()
  call('set', key, name, 'PX', term)
  return 1
end

-- The arguments are databases. Returns their chunks, their garbage, and by how many milliseconds the janitor is late.
---@type fun(): number[]
function ledger_gauges()
  local chunks, retired, late = 0, 0, 0
  for _, database in ipairs(ARGV) do
    call('select', database)
    local totals = call('hmget', base .. 'totals', 'chunks', 'garbage')
    local due = tonumber(call('zrange', base .. 'due', 0, 0, 'WITHSCORES')[2]) or now()
    chunks, retired = chunks + (tonumber(totals[1]) or 0), retired + (tonumber(totals[2]) or 0)
    late = math.max(late, now() - due)
  end
  return { math.max(chunks, 0), math.max(retired, 0), late }
end
