-- Compressed and spread values. The proxy unseals one before a script needs its bytes: it puts plain chunks in the
-- owner's slot, under the same id. The manifest stays, so no reader and no WATCH can tell.

-- store/unseal.rs knows these words. The value's id follows them.
SEALED = 'TRYAGAIN morsel: this command met a compressed or spread value that it did not name as a key: '
SEALED_AHEAD = 'TRYAGAIN morsel: a key of this script was spread just now, and the script has not run: '

-- Lua expands a few megabytes a second.
expansion_left = 4194304

---@type fun(value: Value): boolean
function is_spread(value)
  return value.spread and (load_record(value.id) or { parts = 0 }).parts > 0
end

---@type fun(value: Value)
function require_gathered(value)
  if is_spread(value) then
    error(SEALED .. value.id, 0)
  end
end

-- Before a client's script, which could not be run again once it has written.
---@type fun(keys: string[]): table?
function refuse_spread(keys)
  for _, key in ipairs(keys) do
    local seen, value = pcall(chunked_here, key)
    if seen and value and is_spread(value) then
      return { err = SEALED_AHEAD .. value.id }
    end
  end
end

-- The bytes of a chunk, if it is compressed: under a name that the proxy could not foresee, or written just now.
---@type fun(value: Value, index: integer): string?
function expanded(value, index)
  if value.codec == 0 or value.expanded and value.expanded[index] then
    return value.codec > 0 and value.expanded[index] or nil
  end
  local key, length = chunk_key(value.id, index), chunk_length(value, index)
  local stored = call('strlen', key)
  if stored == 0 or stored >= length then
    return nil
  end
  expansion_left = expansion_left - length
  if expansion_left < 0 or not expand then
    error(SEALED .. value.id, 0)
  end
  value.expanded = value.expanded or {}
  value.expanded[index] = expand(value.codec, call('get', key), length)
  return value.expanded[index]
end

-- The key that holds a value, and its manifest.
---@type fun(id: string): string[]
function owner_of(id)
  local record = load_record(id)
  return record and holds(record.owner, id) and { record.owner, peek(record.owner) } or {}
end

---@type fun(value: Value, from: integer, to: integer): integer
function first_sealed(value, from, to)
  for index = from, to - 1 do
    if call('strlen', chunk_key(value.id, index)) < chunk_length(value, index) then
      return index
    end
  end
  return to
end

-- Returns the range of chunks to rewrite, so that those `from` up to `to` are plain and all are in the owner's slot;
-- then 1 if the value has parts.
---@type fun(manifest: string, from: string, to: string): integer[]
function begin_unsealing(manifest, from, to)
  local value = parse(manifest)
  local record = value.spread and load_record(value.id)
  if not record or record.parts == 0 then
    return { first_sealed(value, tonumber(from), tonumber(to)), tonumber(to), 0 }
  elseif record.chunks == 0 and record.state ~= FREEING then
    record.chunks = value.chunks
    save(record)
    reserve(record, 0)
    stamp_expiry(record, 0)
  end
  return { first_sealed(value, 0, value.chunks), value.chunks, 1 }
end

-- The arguments are an id, a chunk's number, and plain chunks from there on. None is made, and none gets shorter.
---@type fun(): integer
function fill_plainly()
  for at = 3, #ARGV do
    local key = chunk_key(ARGV[1], ARGV[2] + at - 3)
    if call('strlen', key) < #ARGV[at] and not call('set', key, ARGV[at], 'XX', 'KEEPTTL') then
      return 0
    end
  end
  return 1
end

-- Returns 1 if the value needs its parts no more.
---@type fun(manifest: string): integer
function end_gathering(manifest)
  local value = parse(manifest)
  local record = load_record(value.id)
  if record and record.parts > 0 then
    if first_sealed(value, 0, value.chunks) < value.chunks then
      return 0
    end
    let_parts_go(record)
    record.parts = 0
    save(record)
  end
  return 1
end

-- A transaction cannot wait for the proxy, so from the unsealing of its keys to its EXEC, no sealed value may enter one.
FENCE_TERM = 20000

-- Those on a key that have not lapsed.
---@type fun(key: string): string[]
function fences_on(key)
  local name = redis.sha1hex(key)
  return call('zrange', base .. 'fences', string.format('[%s%015d', name, now()), '(' .. name .. 'z', 'BYLEX')
end

---@type fun(holder: string, key: string)
function raise_fence(holder, key)
  call('zadd', base .. 'fences', 0, string.format('%s%015d%s', redis.sha1hex(key), now() + FENCE_TERM, holder))
  call('pexpireat', base .. 'fences', string.format('%d', now() + FENCE_TERM))
end

---@type fun(holder: string, key: string)
function lower_fence(holder, key)
  for _, fence in ipairs(fences_on(key)) do
    if fence:sub(-#holder) == holder then
      call('zrem', base .. 'fences', fence)
    end
  end
end

---@type fun(value: Value, key: string)
function respect_fence(value, key)
  if (value.spread or value.codec > 0) and fences_on(key)[1] then
    require_gathered(value)
    if first_sealed(value, 0, value.chunks) < value.chunks then
      error(SEALED .. value.id, 0)
    end
  end
end
