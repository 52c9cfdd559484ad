-- The ledger: a record for every chunked value, and when to look at it next. docs/format.md names its keys.

---@class Record
---@field id string
---@field kind integer 0 for a string; slices/members.lua and spread.lua have the others.
---@field parts integer Of a spread value that has not been gathered; otherwise 0.
---@field state integer
---@field expiry number The deadline that its chunks carry, or 0.
---@field since number When it entered its state.
---@field leased number Until when its upload, or its readers, keep it.
---@field pinned number Until when a repeated read keeps it.
---@field readers integer
---@field chunks integer
---@field bytes number
---@field owner string
---@field evicted boolean? Of an upload, within its commit: Redis has evicted part of it.

UPLOADING = 1
LIVE = 2
RETIRED = 3
FREEING = 4

-- A young value is the likeliest to change.
FIRST_LOOK = 1000
-- Past this many, retired values wait in the schedule instead, so that the queue is no big key.
QUEUE_LIMIT = 4000

-- Bytes in the queue, once this script has learned it.
garbage = 0

---@type fun(id: string, packed: string): Record
function unpack_record(id, packed)
  local kind, state, expiry, since, leased, pinned, readers, chunks, bytes, at = struct.unpack('>BBddddI4I4d', packed)
  local parts = kind > 128 and kind - 128 or 0
  return { id = id, kind = parts > 0 and 0 or kind, parts = parts, state = state, expiry = expiry, since = since,
    leased = leased, pinned = pinned, readers = readers, chunks = chunks, bytes = bytes, owner = packed:sub(at) }
end

---@type fun(id: string): Record?
function load_record(id)
  local packed = call('hget', base .. 'l:' .. id:sub(1, 3), id)
  return packed and unpack_record(id, packed) or nil
end

---@type fun(r: Record)
function save(r)
  call('hset', base .. 'l:' .. r.id:sub(1, 3), r.id, struct.pack('>BBddddI4I4d',
    r.parts > 0 and 128 + r.parts or r.kind, r.state, r.expiry, r.since, r.leased, r.pinned, r.readers, r.chunks, r.bytes) .. r.owner)
end

---@type fun(id: string, due: number)
function schedule(id, due)
  local shard, score = id:sub(1, 3), string.format('%d', due)
  call('zadd', base .. 'd:' .. shard, score, id)
  call('zadd', base .. 'due', 'LT', score, shard)
end

-- Writes the first record of a value. This comes before its first chunk, so that no chunk is ever unaccounted for.
---@type fun(id: string, state: integer, chunks: integer, bytes: number, owner: string, expiry: number?): Record
function enroll(id, state, chunks, bytes, owner, expiry)
  check_slot(owner)
  local record = { id = id, kind = 0, parts = 0, state = state, expiry = expiry or 0, since = now(), leased = 0,
    pinned = 0, readers = 0, chunks = chunks, bytes = bytes, owner = owner }
  save(record)
  schedule(id, now() + FIRST_LOOK)
  return record
end

-- Redis may have evicted the record while the value lives; the manifest is enough to write it again.
---@type fun(value: Value): Record
function record_of(value)
  return load_record(value.id) or enroll(value.id, LIVE, value.chunks, value.length, value.key)
end

-- Keeps the totals by which DBSIZE and INFO leave out morsel's keys.
---@type fun(chunks: integer, expiring: integer)
function add_to_totals(chunks, expiring)
  call('hincrby', base .. 'totals', 'chunks', string.format('%d', chunks))
  if expiring ~= 0 then
    call('hincrby', base .. 'totals', 'expiring', string.format('%d', expiring))
  end
end

---@type fun(record: Record, chunks: integer)
function count_chunks(record, chunks)
  add_to_totals(chunks, record.expiry > 0 and chunks or 0)
end

---@type fun(record: Record): boolean
function enqueue(record)
  if call('zcard', base .. 'retired') >= QUEUE_LIMIT then
    return false
  end
  if call('zadd', base .. 'retired', 'NX', string.format('%d', record.since), record.id) == 1 then
    garbage = call('hincrby', base .. 'totals', 'garbage', string.format('%d', record.bytes))
  end
  return true
end

-- No key holds the value any more. Its chunks stay for a grace, for those who have just read its manifest.
---@type fun(record: Record)
function retire(record)
  if record.state < RETIRED then
    record.since = record.state == LIVE and now() or 0
    record.state = RETIRED
    save(record)
    if not enqueue(record) then
      schedule(record.id, now() + FIRST_LOOK)
    end
  end
end

-- Called after a command that may have replaced or removed the value.
---@type fun(value: Value?, is_replaced: any)
function retire_if_replaced(value, is_replaced)
  if value and (is_replaced or not holds(value.key, value.id)) then
    local record = record_of(value)
    if record.owner == value.key then
      retire(record)
    end
  end
end

---@type fun(record: Record)
function dequeue(record)
  if call('zrem', base .. 'retired', record.id) == 1 then
    garbage = call('hincrby', base .. 'totals', 'garbage', string.format('%d', -record.bytes))
  end
end

---@type fun()
function close_ledger()
  call('unlink', base .. 'totals', base .. 'retired')
end

-- The last shard takes the rest of the ledger with it. But while chunks are counted, Redis may have evicted the list of
-- shards, and the totals must stay to make a janitor write it again.
---@type fun(shard: string)
function close_shard_if_empty(shard)
  if call('exists', base .. 'l:' .. shard, base .. 'd:' .. shard) == 0 then
    call('zrem', base .. 'due', shard)
    if call('exists', base .. 'due') == 0 and (tonumber(call('hget', base .. 'totals', 'chunks')) or 0) <= 0 then
      close_ledger()
    end
  end
end

-- For records that are not in the queue.
---@type fun(records: Record[])
function strike_all(records)
  local by_shard = {}
  for _, record in ipairs(records) do
    local shard = record.id:sub(1, 3)
    local ids = by_shard[shard] or {}
    by_shard[shard], ids[#ids + 1] = ids, record.id
  end
  for shard, ids in pairs(by_shard) do
    call('hdel', base .. 'l:' .. shard, unpack(ids))
    call('zrem', base .. 'd:' .. shard, unpack(ids))
    close_shard_if_empty(shard)
  end
end

---@type fun(record: Record)
function strike(record)
  dequeue(record)
  strike_all({ record })
end

-- In the year 6429: never reached, but it lets the volatile-* policies evict a chunk.
FAR_OFF = 2 ^ 47
-- Under volatile-ttl, how long chunks outlive their owner: time for its last readers.
IN_STEP_MARGIN = 60000

-- The deadline that chunks should carry, given their owner's PTTL.
---@type fun(ttl: number): number
function expiry_for(ttl)
  if ttl < 0 then
    return 0
  end
  return eviction == BY_TTL and math.min(now() + ttl + IN_STEP_MARGIN, FAR_OFF) or FAR_OFF
end

---@type fun(record: Record, from: integer)
function stamp_expiry(record, from)
  local deadline = string.format('%d', record.expiry)
  for index = from, record.chunks - 1 do
    if record.expiry > 0 then
      call('pexpireat', chunk_key(record.id, index), deadline)
    else
      call('persist', chunk_key(record.id, index))
    end
  end
end

---@type fun(record: Record, expiry: number)
function follow_expiry(record, expiry)
  if math.abs(expiry - record.expiry) > 1000 then
    if expiry == 0 or record.expiry == 0 then
      call('hincrby', base .. 'totals', 'expiring', string.format('%d', expiry > 0 and record.chunks or -record.chunks))
    end
    record.expiry = expiry
    stamp_expiry(record, 0)
    save(record)
  end
end

-- Makes the chunks' TTL follow the owner's. Returns the owner's PTTL.
---@type fun(record: Record): number
function follow_ttl(record)
  local ttl = call('pttl', record.owner)
  follow_expiry(record, expiry_for(ttl))
  return ttl
end
