-- The parts of a spread value. Each is a run of chunks with a record in its own slot, under the value's id, and lives
-- as long as the record in the owner's slot counts parts. No script can see both, so it leaves the proxy an errand.

PART = 100

-- For store/errands.rs: an id and a number of parts to free; or an id, its home's tag, its deadline, and 1 if broken.
---@type any[][]
errands = {}

-- The record at home comes first, so that no part is taken for an orphan.
---@type fun(id: string, owner: string, bytes: string, parts: string): integer
function stage_spread(id, owner, bytes, parts)
  local record = enroll(id, UPLOADING, 0, tonumber(bytes), owner)
  record.parts, record.leased = tonumber(parts), now() + LEASE_TERM
  save(record)
  return 1
end

-- `home` is the tag of the owner's slot.
---@type fun(id: string, home: string, chunks: string, bytes: string): integer
function stage_part(id, home, chunks, bytes)
  local record = enroll(id, LIVE, tonumber(chunks), tonumber(bytes), base .. home)
  record.kind = PART
  save(record)
  reserve(record, 0)
  return 1
end

---@type fun(record: Record)
function let_parts_go(record)
  errands[#errands + 1] = record.parts > 0 and { record.id, record.parts } or nil
end

---@type fun(record: Record): number?
function look_at_part(record)
  local is_broken = eviction ~= NEVER and not is_whole(record)
  allowance = allowance - 4
  errands[#errands + 1] = { record.id, record.owner:sub(-4), record.expiry, is_broken and 1 or 0 }
  if is_broken then
    return discard(record)
  end
  return next_look(record, -1)
end

-- At home. Returns the deadline that the parts should carry, or -1 if they are to be freed. It is never in step
-- with the owner's, which may move before they hear of it.
---@type fun(id: string, is_broken: string): number
function fate_of_parts(id, is_broken)
  local record = load_record(id)
  if not record or record.parts == 0 then
    return -1
  elseif is_broken == '1' and holds(record.owner, id) and evictable(record.owner) then
    call('unlink', record.owner)
    retire(record)
  end
  return record.expiry > 0 and FAR_OFF or 0
end

---@type fun(id: string, fate: string): integer
function settle_part(id, fate)
  local record = load_record(id)
  if record and record.kind == PART then
    begin_writing()
    if tonumber(fate) >= 0 then
      follow_expiry(record, tonumber(fate))
    elseif not free(record) then
      schedule(id, now())
    end
  end
  return 1
end
