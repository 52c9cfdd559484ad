-- The janitor's rule for collections, their chunked values and their snapshots. Each look does a bounded amount of
-- work, and returns when to look again, or nothing if the record is to be retired.

-- Returns whether there is more to do.
---@type fun(c: Collection): boolean
function walk_a_little(c)
  if c.unwalked > 0 then
    allowance = allowance - math.min(c.unwalked * (c.big > 0 and 16 or 1), 256)
    walk(c, c.big > 0 and 16 or 256)
  end
  return c.unwalked > 0
end

-- Checks a run of slices, another at each look.
---@type fun(record: Record): boolean
function seems_whole(record)
  -- One run for each script, so that a look finds what made it suspect the record.
  local first = (seed:byte(3) * 256 + seed:byte(4)) % math.ceil(record.chunks / BATCH) * BATCH
  local stop = math.min(first + BATCH, record.chunks)
  allowance = allowance - (stop - first) / 8
  return on_chunks('exists', record.id, first, stop) == stop - first
end

-- While Redis evicts. It reads nothing that would then look used.
---@type fun(record: Record): boolean
function sliced_seems_broken(record)
  local holder = record.kind == COLLECTION and record.owner or chunk_key(record.owner:sub(-32), 0)
  return record.kind ~= SNAPSHOT and (not seems_whole(record) or try('exists', holder) == 0)
end

-- Forgets the snapshots that have ended, and returns when the oldest of the others began.
---@type fun(c: Collection): number?
function oldest_snapshot(c)
  for id in c.snapshots:gmatch(ID_PATTERN) do
    local record = load_record(id)
    if record and kept_until(record) > now() then
      return record.since
    end
    end_snapshot(id, c)
  end
end

-- Nothing tells the janitor of a DEL, so the more memory a collection has, the more often it looks.
---@type fun(record: Record, c: Collection?): number
function look_at_held(record, c)
  local ttl = call('pttl', record.owner)
  -- Only the volatile-* policies need a TTL on slices.
  local expiry = eviction > ANY_KEY and expiry_for(ttl) or 0
  if c and math.abs(expiry - c.expiry) > IN_STEP_MARGIN / 2 then
    change_expiry(c, record, expiry)
  end
  if c and walk_a_little(c) then
    return now()
  end
  local weight = record.chunks + (c and c.big or 0) / 32768
  return math.min(next_look(record, ttl), now() + math.floor(math.max(LONGEST_PAUSE / weight, 2 * FIRST_LOOK)))
end

---@type fun(record: Record): number?
function look_at_collection(record)
  local c, key = load_collection(record.id, record.owner), record.owner
  if select(2, identify(key)) == record.id then
    if not evictable(key) or c and seems_whole(record) then
      return look_at_held(record, c)
    end
    call('unlink', key)
  elseif call('hget', base .. 'migrating', key) == record.id then
    if kept_until(record) > now() then
      return kept_until(record)
    end
    call('hdel', base .. 'migrating', key)
  end
  if c and oldest_snapshot(c) then
    return now() + FIRST_LOOK
  elseif c and c.big > 0 and c.expiry >= 0 then
    c.expiry, c.unwalked = -1, c.slices
  end
  if c and c.expiry < 0 and walk_a_little(c) then
    return now()
  end
  -- No reader is left, so there is no need for a grace.
  record.state, record.readers = UPLOADING, 0
end

-- A collection retires its values as it drops them; this catches those of a slice that was lost.
---@type fun(record: Record): number?
function look_at_field_value(record)
  local c = load_collection(record.owner:sub(-32))
  if not c or record.kind == FORMER_VALUE and (oldest_snapshot(c) or math.huge) > record.since then
    return nil
  elseif record.kind == FIELD_VALUE and eviction ~= NEVER then
    allowance = allowance - record.chunks / 8
    local owner = not is_whole(record) and (load_record(c.id) or {}).owner
    if owner and evictable(owner) and select(2, identify(owner)) == c.id then
      call('unlink', owner)
      hand_over(c.id)
      return nil
    end
  end
  return next_look(record, -1)
end

---@type fun(record: Record): number?
function look_at_snapshot(record)
  if kept_until(record) > now() then
    return kept_until(record)
  end
  end_snapshot(record.id, load_collection(record.owner:sub(-32)))
  local left = record.chunks > 0 and math.max(record.bytes - 512, 0) or record.bytes
  local removed = on_chunks('unlink', record.id, left + 1, record.bytes + 1)
  allowance = allowance - (record.bytes - left) / 2
  removed = left == 0 and record.chunks or removed
  count_chunks(record, -removed)
  record.readers, record.chunks, record.bytes = 0, record.chunks - removed, left
  if record.chunks > 0 then
    save(record)
    return now()
  end
  record.state, record.bytes = UPLOADING, 0
end

-- As for a string, any error means keep.
---@type fun(record: Record): number?
function look_at_sliced(record)
  local certain, due = pcall(record.kind == COLLECTION and look_at_collection
    or record.kind == SNAPSHOT and look_at_snapshot or look_at_field_value, record)
  if not certain then
    return next_look(record, -1)
  end
  return due or retire(record)
end
