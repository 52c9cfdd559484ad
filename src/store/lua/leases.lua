-- What keeps chunks alive while they are uploaded or read. Each function here is a script of its own.

-- Long enough to ride out a pause of the proxy; short enough that a killed one's chunks soon go.
LEASE_TERM = 30000
-- Time for a repeated read to fetch the chunks or take a lease.
PIN_TERM = 2000

-- Makes room for an upload's chunks `from` up to `to`. Returns 0 if the upload was flushed or given up meanwhile.
---@type fun(id: string, owner: string, from: string, to: string, bytes: string): integer
function stage(id, owner, from, to, bytes)
  local record = from == '0' and enroll(id, UPLOADING, 0, 0, owner) or load_record(id)
  if not record or record.state ~= UPLOADING then
    return 0
  end
  record.chunks, record.bytes, record.leased = tonumber(to), tonumber(bytes), now() + LEASE_TERM
  save(record)
  reserve(record, tonumber(from))
  return 1
end

-- Fails as the commit would. Inside a transaction, the commit's error would come too late to stop the rest.
---@type fun(manifest: string, owner: string): any
function verify(manifest, owner)
  local whole, problem = pcall(checked_upload, parse(manifest, owner))
  return whole or { err = problem }
end

-- Returns 1 if a lease was counted, 0 if there is no record to hold it, and -1 if it is too late.
---@type fun(id: string): integer
function lease(id)
  local record = load_record(id)
  if not record or record.state == FREEING then
    return record and -1 or 0
  end
  begin_writing()
  record.readers, record.leased = record.readers + 1, now() + LEASE_TERM
  save(record)
  return 1
end

---@type fun(id: string)
function renew(id)
  local record = load_record(id)
  if record then
    begin_writing()
    record.leased = now() + LEASE_TERM
    save(record)
  end
end

-- Returns the bytes of garbage, if this added to them.
---@type fun(id: string): number
function release(id)
  local record = load_record(id)
  if record and record.readers > 0 then
    begin_writing()
    record.readers = record.readers - 1
    save(record)
    if record.readers == 0 and record.state == RETIRED then
      enqueue(record)
    end
  end
  return garbage
end

-- Gives up an upload, unless its commit has happened after all. Returns the garbage, if it has a record.
---@type fun(id: string): number?
function abandon(id)
  local record = load_record(id)
  if record and record.state == UPLOADING then
    begin_writing()
    retire(record)
  end
  return record and garbage
end

-- A GET or MGET whose chunks cannot be freed before the proxy has asked for them.
---@type fun(a: Args): any
function read_and_pin(a)
  local values = {}
  for at = 2, #a do
    local reply = try(a[1], a[at])
    local bytes = a[1]:lower() == 'mget' and not failure(reply) and reply[1] or reply
    local record = is_manifest(bytes) and load_record(id_in(bytes))
    if record and pcall(begin_writing) then
      record.pinned = now() + PIN_TERM
      save(record)
    end
    if a[1]:lower() == 'get' or failure(reply) then
      return reply
    end
    values[at - 1] = reply[1]
  end
  return values
end

-- Says why a reader found a chunk missing, and removes a manifest whose value Redis has evicted.
---@type fun(manifest: string, key: string): string
function explain_loss(manifest, key)
  local value = parse(manifest, key)
  local record, present = load_record(value.id), 0
  while present < value.chunks and has_chunk(value, present) do
    present = present + 1
  end
  if present == value.chunks then
    return 'replaced'
  elseif not holds(key, value.id) then
    return record and record.state ~= FREEING and eviction ~= NEVER and 'replaced and evicted' or 'replaced'
  elseif not evictable(key) then
    return 'damaged'
  end
  if not failure(try('unlink', key)) then
    retire_if_replaced(value)
  end
  return 'evicted'
end

-- Every version of these keys' values, as its id and its chunks, for reads that a flush in the same transaction would cut off.
-- The arguments are pairs of a database and a key. It reads the whole ledger, as the flush is about to.
---@type fun(): string[]
function rescue()
  local wanted, found = {}, {}
  for at = 1, #ARGV, 2 do
    wanted[ARGV[at]] = wanted[ARGV[at]] or {}
    wanted[ARGV[at]][ARGV[at + 1]] = true
  end
  for database, owners in pairs(wanted) do
    call('select', database)
    for _, shard in ipairs(call('zrange', base .. 'due', 0, -1)) do
      local fields = call('hgetall', base .. 'l:' .. shard)
      for at = 1, #fields, 2 do
        local record, parts = unpack_record(fields[at], fields[at + 1]), {}
        if owners[record.owner] and record.kind == 0 and record.state ~= FREEING and is_whole(record) then
          for index = 1, record.chunks do
            parts[index] = call('get', chunk_key(record.id, index - 1))
          end
          found[#found + 1] = record.id
          found[#found + 1] = parts
        end
      end
    end
  end
  return found
end
