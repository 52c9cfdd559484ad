-- The janitor's one rule, and the scripts that apply it. Each does a bounded amount of work.

LONGEST_PAUSE = 600000
-- While Redis evicts, the remains of a value with a lost chunk take memory from whole ones.
LONGEST_PAUSE_EVICTING = 2000
-- How long one morsel has the schedule to itself.
DUTY_TERM = 5000

-- What this script may still do, in chunks freed or records looked at: about half a millisecond of Redis's time.
allowance = 200

---@type fun(record: Record): number
function kept_until(record)
  return math.max(record.readers > 0 and record.leased or 0, record.pinned)
end

-- Frees chunks from the end, as far as the allowance goes. Returns whether the value is gone.
---@type fun(record: Record): boolean
function free(record)
  local left = math.max(record.chunks - math.max(allowance, 1), 0)
  on_chunks('unlink', record.id, left, record.chunks)
  count_chunks(record, left - record.chunks)
  allowance = allowance - (record.chunks - left) - 2
  if left == 0 then
    strike(record)
    return true
  end
  record.state, record.chunks = FREEING, left
  save(record)
  return false
end

-- When its age has doubled, or its owner is due to expire. Rounding lets a shard's records come due together.
---@type fun(record: Record, ttl: number, evicting: boolean): number
function next_look(record, ttl, evicting)
  local pause = math.min(math.max(now() - record.since, FIRST_LOOK), LONGEST_PAUSE)
  if evicting then
    pause = math.min(pause, LONGEST_PAUSE_EVICTING)
  end
  local step = LONGEST_PAUSE / 2 ^ math.ceil(2 + math.log(LONGEST_PAUSE / pause) / math.log(2))
  local due = now() + pause
  due = math.floor(due - (due + tonumber(record.id:sub(1, 3), 16) * step / 4096) % step)
  return ttl >= 0 and math.min(due, now() + ttl + 1) or due
end

-- Retires a value that its owner no longer holds, removes one that eviction has broken, and corrects the TTL of the
-- rest. Returns when to look again, unless it has retired the value.
---@type fun(record: Record, evicting: boolean): number?
function look(record, evicting)
  if record.state == UPLOADING and record.leased > now() then
    return record.leased
  elseif record.state == LIVE then
    local certain, held = pcall(holds, record.owner, record.id)
    if not certain then
      return next_look(record, -1, false)
    end
    if held and eviction ~= NEVER and evictable(record.owner) then
      allowance = allowance - record.chunks / 8
      held = is_whole(record) or call('unlink', record.owner) == 0
    end
    if held then
      return next_look(record, follow_ttl(record), evicting)
    end
  end
  retire(record)
end

-- Looks at values whose owners the proxy saw written. Returns the garbage, then 1 for each that is no longer live.
---@type fun(): number[]
function look_now()
  begin_writing()
  local report = { 0 }
  for at, id in ipairs(ARGV) do
    local record = load_record(id)
    local due = record and look(record, false)
    if due then
      schedule(id, due)
    end
    report[at + 1] = due and 0 or 1
  end
  report[1] = garbage
  return report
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
---@type fun(shard: string, free_before: number, evicting: boolean): integer
function sweep_shard(shard, free_before, evicting)
  local records, times = base .. 'l:' .. shard, base .. 'd:' .. shard
  local ids = call('zrange', times, '-inf', evicting and '+inf' or now(), 'BYSCORE', 'LIMIT', 0, math.ceil(allowance))
  local packed, later, idle = ids[1] and call('hmget', records, unpack(ids)), {}, 0
  for at, id in ipairs(ids) do
    if allowance <= 0 then
      break
    end
    allowance = allowance - 2
    local record, due = packed[at] and unpack_record(id, packed[at]), nil
    if not record then
      call('zrem', times, id)
    else
      due = record.state < RETIRED and look(record, evicting)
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
  close_shard_if_empty('000')
end

-- Returns the time, the garbage, whether this janitor is on duty, whether more is due, and the idle looks.
---@type fun(janitor: string, safe: string, grace: string, evicting: string): number[]
function sweep(janitor, safe, grace, evicting)
  if call('exists', base .. 'due') == 0 and call('exists', base .. 'totals') == 1 then
    relist_shards()
  end
  if call('exists', base .. 'due') == 0 or not take_duty(janitor) then
    return { now(), 0, 0, 0, 0 }
  end
  local free_before, idle = math.min(tonumber(safe), now() - grace), 0
  local horizon = evicting == '1' and '+inf' or now()
  local shards = call('zrange', base .. 'due', '-inf', horizon, 'BYSCORE', 'LIMIT', 0, 40)
  for _, shard in ipairs(shards) do
    if allowance > 0 then
      allowance = allowance - 2
      idle = idle + sweep_shard(shard, free_before, evicting == '1')
    end
  end
  local queued = tonumber(call('hget', base .. 'totals', 'garbage')) or 0
  return { now(), queued, 1, (allowance <= 0 or #shards == 40) and 1 or 0, idle }
end

-- Frees retired values, oldest first: after `grace`, or after `floor` while there is more garbage than `budget`.
-- Nothing retired from `safe` on is freed, since one of the proxy's own reads may need it.
-- Returns the time, the garbage, and whether there is more to free now.
---@type fun(safe: string, floor: string, grace: string, budget: string): number[]
function reclaim(safe, floor, grace, budget)
  local queue = base .. 'retired'
  if call('exists', queue) == 0 then
    call('hdel', base .. 'totals', 'garbage')
    return { now(), 0, 0 }
  end
  begin_writing()
  garbage = tonumber(call('hget', base .. 'totals', 'garbage')) or 0
  local before = math.min(tonumber(safe) - 1, now() - floor)
  local ids = call('zrange', queue, '-inf', math.max(before, 0), 'BYSCORE', 'LIMIT', 0, 64)
  for _, id in ipairs(ids) do
    local record = load_record(id)
    if allowance <= 0 then
      return { now(), garbage, 1 }
    elseif not record then
      call('zrem', queue, id)
    elseif record.state == RETIRED and record.since > now() - grace and garbage <= tonumber(budget) then
      return { now(), garbage, 0 }
    elseif record.state < RETIRED or kept_until(record) > now() then
      dequeue(record)
      schedule(id, math.max(kept_until(record), now()))
    else
      free(record)
    end
  end
  return { now(), garbage, (allowance <= 0 or #ids == 64) and 1 or 0 }
end
