-- A collection as it was at one moment, for the proxy to stream; see store/slices/reader.rs.
--
-- Chunk 0 of a snapshot has a set bit for each slice that has not changed since. A writer copies a slice to the chunk
-- with the slice's number before it clears the bit. So a snapshot that has ended, or was evicted, claims copies that do
-- not exist: writers have nothing to do, and its reader fails instead of reading newer members.
-- In a snapshot's record, `chunks` counts its copies, and `bytes` is how many slices may have copies.

-- Each costs a writer a look, and perhaps a copy.
MOST_SNAPSHOTS = 256

ID_PATTERN = ('.'):rep(32)

---@type fun(c: Collection): Record
function take_snapshot(c)
  local record = enroll(new_id(), LIVE, 0, c.slices, base .. 'r:' .. c.id)
  record.kind = SNAPSHOT
  count_chunks(record, 1)
  local last_bits = string.char(256 - 2 ^ (8 - c.slices % 8))
  call('set', chunk_key(record.id, 0), ('\255'):rep(math.floor(c.slices / 8)) .. last_bits)
  c.snapshots = c.snapshots .. record.id
  save_header(c)
  return record
end

-- Without its bits, a snapshot needs no copies and can be read no more.
---@type fun(id: string)
function remove_bits(id)
  if call('unlink', chunk_key(id, 0)) == 1 then
    call('hincrby', base .. 'totals', 'chunks', '-1')
  end
end

-- The latest snapshot, if nothing has changed since, so that another reader can share it.
---@type fun(c: Collection): Record?
function current_snapshot(c)
  local record = c.snapshots ~= '' and load_record(c.snapshots:sub(-32))
  if record and record.chunks == 0 and kept_until(record) > now() and call('exists', chunk_key(record.id, 0)) == 1 then
    return record
  end
end

-- HGETALL, HKEYS, HVALS and SMEMBERS for the proxy. Instead of a long answer it gets the numbers of members, of slices,
-- of bytes in those and of bytes in chunked values, and the ids of the collection and of a snapshot.
---@type fun(a: Args): any
function sliced_stream(a)
  return reading(a, function(c)
    local big = (a[1]:lower() == 'hgetall' or a[1]:lower() == 'hvals') and c.big or 0
    local latest = current_snapshot(c)
    local crowded = not latest and #c.snapshots >= 32 * MOST_SNAPSHOTS
    if crowded and c.count > MOST_AT_ONCE then
      return { err = 'TRYAGAIN morsel: too many clients are reading all of this sliced key at once' }
    elseif crowded or c.slices <= 4 and big <= 2 ^ 18 or not pcall(begin_writing) or not pcall(check_rights) then
      return list_members(c, a[1])
    elseif c.slices <= 4096 then
      -- Once a reply has begun, a loss can only close the connection.
      check_whole(c, big > 0 and c.slices <= 64)
    end
    local record = latest or take_snapshot(c)
    record.readers, record.leased = record.readers + 1, now() + LEASE_TERM
    save(record)
    return { c.count, c.slices, c.bytes, big, c.id, record.id }
  end)
end

---@type fun(id: string, c: Collection?)
function end_snapshot(id, c)
  remove_bits(id)
  if c and c.snapshots:find(id, 1, true) then
    c.snapshots = c.snapshots:gsub(ID_PATTERN, { [id] = '' })
    save_header(c)
  end
end

-- The last reader ends a snapshot. The janitor removes its copies, if it has any.
---@type fun(id: string): number
function close_snapshot(id)
  local record = load_record(id)
  if not record or record.readers == 0 then
    return 0
  end
  begin_writing()
  record.readers = record.readers - 1
  save(record)
  if record.readers == 0 then
    end_snapshot(id, load_collection(record.owner:sub(-32)))
    schedule(id, now())
    if record.chunks == 0 then
      strike(record)
    end
  end
  return 0
end

-- After a reader missed a slice, or a chunk of this value: if Redis has evicted it, the whole key goes.
---@type fun(id: string, index: string, manifest: string)
function report_loss(id, index, manifest)
  local record = load_record(id)
  local c = record and evictable(record.owner) and select(2, identify(record.owner)) == id and load_collection(id)
  local lost = c and manifest == '' and tonumber(index) < c.slices and state_of(c, tonumber(index)) == 'none'
  if c and manifest ~= '' then
    local value = parse(manifest)
    lost = not is_whole(value) and (load_record(value.id) or { kind = FIELD_VALUE }).kind == FIELD_VALUE
  end
  if record and lost then
    call('unlink', record.owner)
    hand_over(id)
  end
end
