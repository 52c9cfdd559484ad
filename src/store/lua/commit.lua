-- Commands that write whole values. The client's own command runs, with a manifest in place of each large value.

UPLOAD_LOST = 'TRYAGAIN morsel: the chunks of this value vanished while it was uploaded; nothing was written'

-- Where the first and last key are, and how far each value is from its key.
---@type fun(a: Args): integer, integer, integer
function key_positions(a)
  local name = a[1]:lower()
  if name == 'msetex' then
    return 3, math.min(1 + 2 * (tonumber(a[2]) or 0), #a - 1), 1
  elseif name == 'mset' or name == 'msetnx' then
    return 2, #a - 1, 1
  end
  return 2, 2, name:find('setex') and 2 or 1
end

-- Redis's error for a malformed one of those, which no batch may be written ahead of.
---@type fun(a: Args, first: integer, last: integer): any
function refusal_of_pairs(a, first, last)
  if first == 2 then
    return #a % 2 == 0 and try(a[1], a[2], '', '')
  elseif a[2] ~= tostring((last - first) / 2 + 1) then
    return try(a[1], a[2], a[3], '')
  end
  local rehearsal = try(a[1], '1', scratch_key(), '', unpack(a, last + 2, math.min(#a, last + BATCH)))
  return failure(rehearsal) and rehearsal
end

-- An MSET, MSETNX or MSETEX with more arguments than Lua can pass at once.
---@type fun(a: Args, first: integer, last: integer): any
function run_in_batches(a, first, last)
  local refusal = refusal_of_pairs(a, first, last)
  if refusal then
    return refusal
  end
  local name, options, found = a[1]:lower(), {}, 0
  local wanted = name == 'msetnx' and 0
  for at = last + 2, #a do
    local word = word_of(a[at])
    if word == 'nx' or word == 'xx' then
      wanted = word == 'nx' and 0 or (last - first) / 2 + 1
    else
      options[#options + 1] = a[at]
    end
  end
  for at = first, wanted and last or 0, 2 do
    found = found + call('exists', a[at])
  end
  if wanted and found ~= wanted then
    return 0
  end
  for from = first, last, BATCH do
    local batch = { name == 'msetnx' and 'mset' or name, unpack(a, from, math.min(from + BATCH - 1, last + 1)) }
    if name == 'msetex' then
      table.insert(batch, 2, (#batch - 1) / 2)
    end
    for _, option in ipairs(options) do
      batch[#batch + 1] = option
    end
    local reply = run(batch)
    if failure(reply) then
      return reply
    end
  end
  return name == 'mset' and { ok = 'OK' } or 1
end

-- With more chunks than this, the janitor gives them their TTL, so that the commit stays short.
STAMP_AT_ONCE = 1024

-- `prepare` gives the new chunked value for a key and its value argument, if there is one, and its record.
---@type fun(a: Args, prepare: (fun(key: string, bytes: string): Value?, Record?), runner: function): any
function commit(a, prepare, runner)
  local first, last, gap = key_positions(a)
  local old, new = {}, {}
  for at = first, last, 2 do
    old[#old + 1] = chunked_here(a[at])
    local value, record = prepare(a[at], a[at + gap])
    if value then
      a[at + gap], new[#new + 1] = value.manifest, record
    end
  end
  local reply = runner(a, first, last)
  -- A bare SET that has run leaves nothing to ask: its value is there, with no TTL.
  local is_certain = #a == 3 and type(reply) == 'table' and reply.ok
  for _, record in ipairs(new) do
    if not is_certain and not holds(record.owner, record.id) then
      record.state = UPLOADING
      retire(record)
    elseif record.evicted then
      call('unlink', record.owner)
      retire(record)
    else
      if record.state == UPLOADING then
        record.state, record.since, record.leased = LIVE, now(), 0
        save(record)
        schedule(record.id, now() + FIRST_LOOK)
      end
      if not is_certain and (record.chunks <= STAMP_AT_ONCE or eviction == BY_TTL) then
        follow_ttl(record)
      end
    end
  end
  for _, value in ipairs(old) do
    retire_if_replaced(value, is_certain)
  end
  return reply
end

-- Makes empty chunks for the proxy's `SET … XX` to fill. So no chunk can appear unless its record has.
---@type fun(record: Record, from: integer)
function reserve(record, from)
  count_chunks(record, record.chunks - from)
  for first = from, record.chunks - 1, BATCH do
    local blanks = {}
    for index = first, math.min(first + BATCH, record.chunks) - 1 do
      blanks[#blanks + 1] = chunk_key(record.id, index)
      blanks[#blanks + 1] = ''
    end
    call('mset', unpack(blanks))
  end
end

-- A value whose chunks follow this script in the same transaction.
---@type fun(key: string, bytes: string): Value?, Record?
function prepare_inline(key, bytes)
  if is_manifest(bytes) then
    local value = parse(bytes, key)
    local record = enroll(value.id, LIVE, value.chunks, value.length, key)
    reserve(record, 0)
    return value, record
  end
end

-- The record of an upload, if it may be committed. Where Redis could have evicted the key, a lost chunk is no error:
-- the write happens, and then the eviction.
---@type fun(value: Value): Record
function checked_upload(value)
  local record = load_record(value.id)
  -- A failover loses only the latest writes, so a last chunk that is filled proves that all are. Parts in other slots
  -- are the proxy's to check.
  if record and record.state == UPLOADING and (record.parts > 0 or record.chunks == value.chunks and is_whole(value)
    and call('strlen', chunk_key(value.id, value.chunks - 1)) > 0) then
    return record
  end
  if eviction ~= ANY_KEY or record and record.state ~= UPLOADING then
    error(UPLOAD_LOST, 0)
  end
  record = record or enroll(value.id, UPLOADING, 0, 0, value.key)
  record.evicted = true
  return record
end

---@type fun(key: string, bytes: string): Value?, Record?
function prepare_staged(key, bytes)
  if is_manifest(bytes) then
    local value = parse(bytes, key)
    return value, checked_upload(value)
  end
end

-- A value that a client's script made.
---@type fun(key: string, bytes: string): Value?, Record?
function prepare_bytes(key, bytes)
  if needs_chunks(key, #bytes, bytes) then
    return store(key, bytes)
  end
end

-- Turns IFEQ and its relatives on a chunked value into a condition on its manifest that has the same outcome.
---@type fun(a: Args, from: integer)
function translate_conditions(a, from)
  local at = from
  while at < #a do
    local word = word_of(a[at])
    local value = word:find('^if') and chunked(a[2])
    if value and (word == 'ifeq' or word == 'ifne') then
      local equal = #a[at + 1] == value.length and a[at + 1] == read_whole(value)
      a[at + 1] = equal and value.manifest or ''
    elseif value and #a[at + 1] == 16 then
      local digest, stand_in = try('digest', plain_copy(value)), try('digest', a[2])
      if a[at + 1]:lower() == digest then
        a[at + 1] = stand_in
      elseif a[at + 1]:lower() == stand_in then
        a[at + 1] = digest
      end
    end
    at = at + (word:find('^if') and 2 or 1)
  end
end

---@type fun(a: Args, first: integer, last: integer): any
function run_any_write(a, first, last)
  if a[1]:lower() == 'set' then
    translate_conditions(a, 4)
  end
  return (#a > BATCH and last > 2 and run_in_batches or run)(a, first, last)
end

-- A command that gives the value it removes cannot run again, so that value is leased at once. The proxy releases it.
---@type fun(reply: any): any
function leasing(reply)
  if is_manifest(reply) then
    lease(id_in(reply))
  end
  return reply
end

---@type fun(a: Args): any
function on_getdel(a)
  local reply = run(a)
  if is_manifest(reply) then
    retire_if_replaced(parse_own(reply, a[2]))
  end
  return leasing(reply)
end

-- The common case has a script of its own, because a short one is cheaper to send and to start.
---@type fun(a: Args): any
function commit_simple(a)
  return leasing(commit(a, prepare_inline, run))
end

-- Ends a flight; see store/flight.rs. Its keys are the owner and a chunk, which is missing if Redis has refused both MULTI
-- and the chunks. Answers with the start of the old value, and the client's reply.
---@type fun(): any
function commit_flown()
  if redis.call('exists', KEYS[2]) == 1 then
    return { redis.pcall('getrange', KEYS[1], '0', '56'), redis.pcall(unpack(ARGV)) }
  end
end

-- GETSET, and SET with GET, of a small value.
---@type fun(a: Args): any
function on_swap(a)
  return commit_simple(a)
end

---@type fun(a: Args): any
function commit_inline(a)
  return leasing(commit(a, prepare_inline, run_any_write))
end

---@type fun(a: Args): any
function commit_staged_simple(a)
  return leasing(commit(a, prepare_staged, run))
end

---@type fun(a: Args): any
function commit_staged(a)
  return leasing(commit(a, prepare_staged, run_any_write))
end

-- Outside a transaction, where the proxy can unseal its upload and try again.
---@type fun(a: Args): any
function commit_sealed(a)
  return leasing(commit(a, function(key, bytes)
    local value, record = prepare_staged(key, bytes)
    if value and record and not record.evicted then
      respect_fence(value, key)
    end
    return value, record
  end, run_any_write))
end

---@type fun(a: Args): any
function on_delex(a)
  local value = chunked(a[2])
  translate_conditions(a, 3)
  local reply = run(a)
  retire_if_replaced(value)
  return reply
end

---@type fun(a: Args): any
function on_delifeq(a)
  local value, as_option = chunked(a[2]), { a[1], a[2], 'ifeq', a[3] }
  translate_conditions(as_option, 3)
  a[3] = as_option[4]
  local reply = run(a)
  retire_if_replaced(value)
  return reply
end
