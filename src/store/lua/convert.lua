-- From plain strings to chunked values, and back, while they are in use: for `migrate`, `restore` and store/thaw.rs.

-- Whether one script can convert a value in about a millisecond. Larger ones pass through morsel, under WATCH.
---@type fun(length: number, stride: integer): boolean
function converts_at_once(length, stride)
  return length <= 262144 and length <= 128 * stride
end

-- Returns 0, and the length of a string that is to be split; a length of 0 means that there is nothing to split.
---@type fun(key: string): integer[]
function length_to_split(key)
  local head = peek(key)
  local length = head and call('strlen', key) or 0
  return { 0, head and not is_manifest(head) and needs_chunks(key, length, head) and length or 0 }
end

-- The same, but with 1 if it has split the string.
---@type fun(key: string): integer[]
function split_if_small(key)
  local length = length_to_split(key)[2]
  if length == 0 or not converts_at_once(length, select(2, rule_for(key))) then
    return { 0, length }
  end
  split(key, length)
  return { 1, length }
end

-- Puts an uploaded copy in place of the string. Unlike a client's write, it gives up if a chunk was evicted.
---@type fun(manifest: string, key: string): integer
function switch_to_chunks(manifest, key)
  local value = parse(manifest, key)
  local whole, record = pcall(checked_upload, value)
  if not whole or record.evicted then
    return 0
  end
  begin_writing()
  commit({ 'set', key, manifest, 'XX', 'KEEPTTL' }, function() return value, record end, run)
  return holds(key, value.id) and 1 or 0
end

-- Frees some chunks of a copy that never took the string's place. Returns 1 while more are left.
---@type fun(id: string): integer
function discard_copy(id)
  local record = load_record(id)
  if not record or record.state == LIVE or record.state == RETIRED and record.since > 0 then
    return 0
  end
  begin_writing()
  return free(record) and 0 or 1
end

-- Returns whether the value is plain now, the garbage, and the manifest; or nothing, if it was not chunked.
---@type fun(key: string): any[]
function thaw_if_small(key)
  local value = chunked(key)
  if not value then
    return {}
  end
  local is_sealed = value.codec > 0 or value.spread
  local thawed = not is_sealed and converts_at_once(value.length, value.stride) and not attempt(thaw, value)
  return { thawed and 1 or 0, garbage, value.manifest }
end

-- After the plain string has taken the manifest's place. Returns the garbage.
---@type fun(manifest: string, key: string): number
function retire_joined(manifest, key)
  begin_writing()
  retire_if_replaced(parse(manifest, key))
  return garbage
end

-- Each morsel that streamed the value would make Redis hold a copy of it, so they take turns. A turn lapses once it has
-- been slower than this, in bytes a millisecond.
SLOWEST_THAW = 20000

-- Returns the manifest if it is this morsel's turn, 0 if it must wait, and nothing if the key is plain.
---@type fun(key: string): any
function claim_thaw(key)
  local value = chunked(key)
  if not value then
    return nil
  end
  local left = (tonumber(call('hget', base .. 'totals', 'thawing')) or 0) - now()
  -- More than a minute is left only after Redis's clock has jumped.
  if left > 0 and left < 60000 then
    return 0
  end
  call('hset', base .. 'totals', 'thawing', string.format('%d', now() + 1000 + value.length / SLOWEST_THAW))
  return value.manifest
end

---@type fun()
function end_thaw()
  call('hdel', base .. 'totals', 'thawing')
end
