-- The janitor's one rule, and the scripts that apply it. Each does a bounded amount of work.

LONGEST_PAUSE = 600000
-- How long one morsel has the schedule to itself.
DUTY_TERM = 5000

-- How many chunks to ask for at once, where their number is not known.
PROBE = 16

-- What this script may still do, in chunks freed or records looked at: about half a millisecond of Redis's time.
allowance = 200

---@type fun(record: Record): number
function kept_until(record)
  return math.max(record.readers > 0 and record.leased or 0, record.pinned)
end

---@type fun(record: Record): integer
function first_to_free(record)
  return math.max(record.chunks - math.max(allowance, 1), 0)
end

-- Frees values that are not in the queue, with a few commands for all of them.
---@type fun(records: Record[])
function free_together(records)
  local keys, expiring = {}, 0
  for _, record in ipairs(records) do
    for index = 0, record.chunks - 1 do
      keys[#keys + 1] = chunk_key(record.id, index)
    end
    expiring = expiring + (record.expiry > 0 and record.chunks or 0)
    let_parts_go(record)
  end
  if keys[1] then
    call('unlink', unpack(keys))
    add_to_totals(-#keys, -expiring)
  end
  strike_all(records)
end

-- Frees chunks from the end, as far as the allowance goes. Returns whether that is all of them. Given a `batch`, such a
-- value only joins that, for `free_together`.
---@type fun(record: Record, batch: Record[]?): boolean
function free(record, batch)
  local left = first_to_free(record)
  allowance = allowance - (record.chunks - left) - 2
  if left > 0 then
    on_chunks('unlink', record.id, left, record.chunks)
    count_chunks(record, left - record.chunks)
    record.state, record.chunks = FREEING, left
    save(record)
  elseif batch then
    batch[#batch + 1] = record
  else
    dequeue(record)
    free_together({ record })
  end
  return left == 0
end

-- A value that eviction has broken needs no grace. Its record has one, to tell a late reader why the chunks are gone.
---@type fun(record: Record)
function discard(record)
  if kept_until(record) <= now() and record.chunks <= BATCH then
    on_chunks('unlink', record.id, 0, record.chunks)
    count_chunks(record, -record.chunks)
    record.chunks, record.bytes = 0, 0
  end
  retire(record)
end

-- For an id whose record Redis has evicted. Only a gap among its chunks proves that no key can be read through them.
-- Returns whether chunks remain.
---@type fun(id: string): boolean
function look_unrecorded(id)
  -- The header of a collection, whose slices may be too many to count here.
  if call('type', chunk_key(id, 0)).ok == 'hash' then
    return true
  end
  local count, reach = 0, 0
  repeat
    local present = on_chunks('exists', id, reach, reach + PROBE)
    count, reach, allowance = count + present, reach + PROBE, allowance - 2
  until present == 0
  if count > 0 and on_chunks('exists', id, 0, count) == count then
    return true
  elseif count > 0 then
    on_chunks('unlink', id, 0, reach)
    call('hincrby', base .. 'totals', 'chunks', -count - 1)
  end
  call('zrem', base .. 'd:' .. id:sub(1, 3), id)
  return false
end

-- Never zero while something waits: Redis may have evicted the totals, and the proxy reclaims only what it hears of.
---@type fun(): number
function queued_garbage()
  local count = call('zcard', base .. 'retired')
  return count > 0 and math.max(tonumber(call('hget', base .. 'totals', 'garbage')) or 0, count) or 0
end

-- When its age has doubled, or its owner is due to expire. Rounding lets a shard's records come due together.
---@type fun(record: Record, ttl: number): number
function next_look(record, ttl)
  local pause = math.min(math.max(now() - record.since, FIRST_LOOK), LONGEST_PAUSE)
  local step = LONGEST_PAUSE / 2 ^ math.ceil(2 + math.log(LONGEST_PAUSE / pause) / math.log(2))
  local due = now() + pause
  due = math.floor(due - (due + tonumber(record.id:sub(1, 3), 16) * step / 4096) % step)
  return ttl >= 0 and math.min(due, now() + ttl + 1) or due
end

-- Retires a value that its owner no longer holds, removes one that eviction has broken, and corrects the TTL of the
-- rest. Returns when to look again, unless it has retired the value.
---@type fun(record: Record): number?
function look(record)
  if record.state == UPLOADING and record.leased > now() then
    return record.leased
  elseif record.state == LIVE and record.kind == PART then
    return look_at_part(record)
  elseif record.state == LIVE and record.kind > 0 then
    return look_at_sliced(record)
  elseif record.state == LIVE then
    local certain, held = pcall(holds, record.owner, record.id)
    if not certain then
      return next_look(record, -1)
    end
    if held and eviction ~= NEVER and evictable(record.owner) then
      allowance = allowance - record.chunks / 8
      if not is_whole(record) then
        call('unlink', record.owner)
        return discard(record)
      end
    end
    if held then
      return next_look(record, follow_ttl(record))
    end
  end
  retire(record)
end

-- For a value that the proxy saw replaced, where the one rule cannot tell: Redis has evicted its record, or the janitor
-- may not read its owner.
---@type fun(id: string, record: Record?, chunks: integer, bytes: number)
function retire_replaced(id, record, chunks, bytes)
  if record and not pcall(holds, record.owner, id) then
    retire(record)
  elseif not record and eviction == ANY_KEY and on_chunks('exists', id, 0, chunks) > 0 then
    retire(enroll(id, LIVE, chunks, bytes, ''))
  end
end

-- Looks at values whose owners the proxy saw written: each argument is an id, and if that was replaced, its chunks and
-- bytes. Returns the garbage, then 1 for each that is no longer live.
---@type fun(): number[]
function look_now()
  begin_writing()
  local report = { 0 }
  for at, value in ipairs(ARGV) do
    local id = value:sub(1, 32)
    local record = load_record(id)
    local due = record and look(record)
    if #value > 32 and (due or not record) then
      local chunks, bytes = value:match(' (%d+) (%d+)')
      retire_replaced(id, record, tonumber(chunks), tonumber(bytes))
    end
    if due then
      schedule(id, due)
    end
    report[at + 1] = due and 0 or 1
  end
  report[1] = garbage
  return report
end

-- The arguments are ids whose grace is over, since the proxy saw them replaced. Returns 1 for each that it has freed.
---@type fun(): integer[]
function free_replaced()
  begin_writing()
  local freed, batch = {}, {}
  for at, id in ipairs(ARGV) do
    local record = load_record(id)
    local is_free = record and record.state == LIVE and kept_until(record) <= now()
      and select(2, pcall(holds, record.owner, id)) == false
    freed[at] = record and is_free and free(record, batch) and 1 or 0
  end
  free_together(batch)
  return freed
end

-- For a retired value that came up in the schedule: the queue was full, or a lease took it out.
---@type fun(record: Record, free_before: number): number?
function look_at_retired(record, free_before)
  if kept_until(record) > now() then
    return kept_until(record)
  elseif enqueue(record) or record.since >= free_before then
    return now() + DUTY_TERM
  end
  return not free(record) and now() or nil
end

-- Returns how many looks found nothing to do.
---@type fun(shard: string, free_before: number): integer
function sweep_shard(shard, free_before)
  local records, times = base .. 'l:' .. shard, base .. 'd:' .. shard
  local ids = call('zrange', times, '-inf', now(), 'BYSCORE', 'LIMIT', 0, math.max(math.ceil(allowance), 1))
  local packed, later, idle = ids[1] and call('hmget', records, unpack(ids)), {}, 0
  for at, id in ipairs(ids) do
    if allowance <= 0 then
      break
    end
    allowance = allowance - 2
    local record, due = packed[at] and unpack_record(id, packed[at]), nil
    if not record and eviction == ANY_KEY then
      due = look_unrecorded(id) and now() + LONGEST_PAUSE
    elseif not record then
      call('zrem', times, id)
    else
      due = record.state < RETIRED and look(record)
      idle = idle + (due and 1 or 0)
      due = due or look_at_retired(record, free_before)
    end
    if due then
      later[#later + 1] = string.format('%d', due)
      later[#later + 1] = id
    end
  end
  if later[1] then
    call('zadd', times, unpack(later))
  end
  local first = call('zrange', times, 0, 0, 'WITHSCORES')[2]
  if first then
    call('zadd', base .. 'due', first, shard)
    return idle
  end
  -- Redis may have evicted the schedule and left the records.
  for _, id in ipairs(call('hkeys', records)) do
    schedule(id, now())
  end
  close_shard_if_empty(shard)
  return idle
end

-- Only one morsel works through the schedule, so that a hundred cost what one does.
---@type fun(janitor: string): boolean
function take_duty(janitor)
  local duty = call('hmget', base .. 'totals', 'janitor', 'duty')
  local left = (tonumber(duty[2]) or 0) - now()
  if duty[1] ~= janitor and left > 0 and left <= DUTY_TERM then
    return false
  end
  begin_writing()
  if left < DUTY_TERM / 2 or left > DUTY_TERM then
    call('hset', base .. 'totals', 'janitor', janitor, 'duty', now() + DUTY_TERM)
  end
  return true
end

-- Writes the list of shards again, after Redis has evicted it.
---@type fun()
function relist_shards()
  begin_writing()
  for number = 0, 4095 do
    local shard = string.format('%03x', number)
    if call('exists', base .. 'l:' .. shard, base .. 'd:' .. shard) > 0 then
      call('zadd', base .. 'due', now(), shard)
    end
  end
  if call('exists', base .. 'due') == 0 then
    close_ledger()
  end
end

-- Returns the time, the garbage, whether this janitor is on duty, whether more is due, and the idle looks.
---@type fun(janitor: string, safe: string, grace: string): number[]
function sweep(janitor, safe, grace)
  if call('exists', base .. 'due') == 0 and call('exists', base .. 'totals') == 1 then
    relist_shards()
  end
  if call('exists', base .. 'due') == 0 or not take_duty(janitor) then
    return { now(), 0, 0, 0, 0 }
  end
  local free_before, idle = math.min(tonumber(safe), now() - grace), 0
  local shards = call('zrange', base .. 'due', '-inf', now(), 'BYSCORE', 'LIMIT', 0, 40)
  for _, shard in ipairs(shards) do
    if allowance > 0 then
      allowance = allowance - 2
      idle = idle + sweep_shard(shard, free_before)
    end
  end
  return { now(), queued_garbage(), 1, (allowance <= 0 or #shards == 40) and 1 or 0, idle }
end

-- Frees retired values, oldest first: after `grace`, or after `floor` while there is more garbage than `budget`.
-- Nothing retired from `safe` on is freed, since one of the proxy's own reads may need it.
-- Returns the time, the garbage, and whether there is more to free now.
---@type fun(safe: string, floor: string, grace: string, budget: string, wants_spacers: string): number[]
function reclaim(safe, floor, grace, budget, wants_spacers)
  local queue = base .. 'retired'
  if call('exists', queue) == 0 then
    call('hdel', base .. 'totals', 'garbage')
    return { now(), 0, 0 }
  end
  begin_writing()
  garbage = tonumber(call('hget', base .. 'totals', 'garbage')) or 0
  local before = math.min(tonumber(safe) - 1, now() - floor)
  local ids = call('zrange', queue, '-inf', math.max(before, 0), 'BYSCORE', 'LIMIT', 0, 64)
  local batch, freed, bytes, is_done = {}, {}, 0, #ids < 64
  for _, id in ipairs(ids) do
    if allowance <= 0 then
      break
    end
    local record = load_record(id)
    if not record then
      call('zrem', queue, id)
    elseif record.state == RETIRED and record.since > now() - grace and garbage - bytes <= tonumber(budget) then
      is_done = true
      break
    elseif record.state < RETIRED or kept_until(record) > now() then
      dequeue(record)
      schedule(id, math.max(kept_until(record), now()))
    else
      if wants_spacers == '1' and record.since > now() - grace then
        keep_spacers(record, first_to_free(record))
      end
      if free(record, batch) then
        freed[#batch], bytes = id, bytes + record.bytes
      end
    end
  end
  if freed[1] then
    call('zrem', queue, unpack(freed))
    call('hincrby', base .. 'totals', 'garbage', string.format('%d', -bytes))
    free_together(batch)
  end
  return { now(), queued_garbage(), (allowance <= 0 or not is_done) and 1 or 0 }
end

---@type fun(record: Record): boolean
function seems_broken(record)
  allowance = allowance - record.chunks / 8
  return not is_whole(record) or record.kind ~= PART and try('exists', record.owner) == 0
end

-- How far one shard may pass the allowance.
HUNT_OVERDRAFT = 400

-- Returns how many values it saw, and how many of them were broken. It reads no owner, which would make it look used.
---@type fun(shard: string): integer, integer
function hunt_shard(shard)
  local fields, recorded, found = call('hgetall', base .. 'l:' .. shard), {}, 0
  -- A shard of many long values is too much for one script, so each look starts elsewhere.
  local start = 2 * random_number()
  for step = 0, #fields - 1, 2 do
    local at = (start + step) % #fields + 1
    local record = unpack_record(fields[at], fields[at + 1])
    recorded[record.id], allowance = true, allowance - 1
    if allowance > -HUNT_OVERDRAFT and record.state == LIVE and (eviction == ANY_KEY or record.expiry > 0) then
      local is_suspect = (record.kind > 0 and record.kind ~= PART and sliced_seems_broken or seems_broken)(record)
      found = found + (is_suspect and not look(record) and 1 or 0)
    end
  end
  local ids = eviction == ANY_KEY and call('zrange', base .. 'd:' .. shard, 0, -1) or {}
  for _, id in ipairs(ids) do
    found = found + ((recorded[id] or look_unrecorded(id)) and 0 or 1)
  end
  return math.max(#fields / 2, #ids), found
end

-- Goes through some shards, from the one at this rank, for values that eviction has broken.
-- Returns the next rank or 0 at the end, the values seen, those broken, and the garbage.
---@type fun(rank: string): number[]
function hunt(rank)
  begin_writing()
  -- A list that Redis has evicted is begun again by the next write.
  local listed, before = call('zcard', base .. 'due'), tonumber(call('hget', base .. 'totals', 'listed')) or 0
  if listed > before or listed < before / 2 and listed > 0 then
    call('hset', base .. 'totals', 'listed', listed)
    if listed < before then
      relist_shards()
    end
  end
  local shards, seen, found = call('zrange', base .. 'due', rank, rank + 39), 0, 0
  for at, shard in ipairs(shards) do
    if allowance <= 0 then
      return { rank + at - 1, seen, found, queued_garbage() }
    end
    local values, broken = hunt_shard(shard)
    seen, found = seen + values, found + broken
  end
  return { #shards == 40 and rank + 40 or 0, seen, found, queued_garbage() }
end
