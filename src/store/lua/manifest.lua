-- The manifest, as in format/manifest.rs.

---@class Value
---@field id string In hex.
---@field length number
---@field stride integer
---@field chunks integer
---@field codec integer 0 for none; codecs.lua has the others.
---@field spread boolean
---@field manifest string
---@field expanded table<integer, string>? The compressed chunks that have been read.
---@field key string? Its owner, if known.

-- The magic; then format version 1, and a string.
MAGIC = '\245morsel\0'
FORM = '\1\0'

-- The last manifest that passed its check, and the last id that was spelled out. Either costs as much as a command.
---@type string?, string?, string
sound_manifest, last_raw_id, last_id = nil, nil, ''

---@type fun(bytes: any): boolean
function is_manifest(bytes)
  if type(bytes) ~= 'string' or #bytes ~= 56 then
    return false
  elseif bytes ~= sound_manifest and bytes:sub(1, 8) == MAGIC
    and redis.sha1hex(bytes:sub(1, 48)):sub(1, 8) == bytes:sub(49) then
    sound_manifest = bytes
  end
  return bytes == sound_manifest
end

---@type fun(manifest: string): string
function id_in(manifest)
  local raw_id = manifest:sub(13, 28)
  if raw_id ~= last_raw_id then
    last_raw_id, last_id = raw_id, string.format('%08x%08x%08x%08x', struct.unpack('>I4I4I4I4', raw_id))
  end
  return last_id
end

-- Nil for a manifest of a newer format or another prefix.
---@type fun(manifest: string, key: string?): Value?
function parse_own(manifest, key)
  local form, codec, flags, _, its_stamp, length, stride = struct.unpack('>c2BBc16c8I8I4', manifest, 9)
  if form == FORM and codec <= 2 and flags <= 1 and its_stamp == stamp then
    return { id = id_in(manifest), length = length, stride = stride, chunks = math.ceil(length / stride),
      codec = codec, spread = flags == 1, manifest = manifest, key = key }
  end
end

---@type fun(manifest: string, key: string?): Value
function parse(manifest, key)
  return parse_own(manifest, key)
    or placement > 0 and manifest:sub(29, 32) ~= stamp:sub(1, 4) and error(OTHER_SLOT, 0)
    or error('ERR morsel: this value was stored under another storage.prefix, or by a newer morsel', 0)
end

---@type fun(raw_id: string, length: number, stride: integer, codec: integer): string
function manifest_of(raw_id, length, stride, codec)
  local body = struct.pack('>c8c2BBc16c8I8I4', MAGIC, FORM, codec, 0, raw_id, stamp, length, stride)
  sound_manifest = body .. redis.sha1hex(body):sub(1, 8)
  return sound_manifest
end

---@type fun(id: string, length: number, stride: integer, key: string, codec: integer?): Value
function describe(id, length, stride, key, codec)
  local raw_id = struct.pack('>I4I4I4I4',
    tonumber(id:sub(1, 8), 16), tonumber(id:sub(9, 16), 16), tonumber(id:sub(17, 24), 16), tonumber(id:sub(25), 16))
  return parse(manifest_of(raw_id, length, stride, codec or 0), key)
end

-- 40 hex digits.
---@type fun(): string
function random_digits()
  seed = redis.sha1hex(seed)
  return seed
end

-- Below 2 ^ 28.
---@type fun(): integer
function random_number()
  return tonumber(random_digits():sub(1, 7), 16)
end

ids_made, current_shard = 0, ''

-- Neighbours share a shard of the ledger, as in store/ids.rs.
---@type fun(): string
function new_id()
  local digits = random_digits()
  current_shard, ids_made = ids_made % 64 == 0 and digits:sub(1, 3) or current_shard, ids_made + 1
  return current_shard .. digits:sub(4, 32)
end

-- The start of a string: enough to tell a manifest, however long the string is. Other types give nil.
---@type fun(key: string): string?
function peek(key)
  local head = try('getrange', key, '0', '56')
  if not failure(head) then
    return head
  end
  if not head.err:find('^WRONGTYPE') then
    error(head.err, 0)
  end
end

-- Set for a write. Redis would take a look at its key for a read, and send a tracking client an invalidation for it.
untracked = false

---@type fun(key: string): integer|table
function length_of(key)
  local length = untracked and try('setrange', key, '0', '')
  return type(length) == 'number' and length or try('strlen', key)
end

---@type fun(key: string): string?
function manifest_in(key)
  local head = (not untracked or length_of(key) == 56) and peek(key)
  return is_manifest(head) and head or nil
end

---@type fun(key: string): Value?
function chunked(key)
  local head = manifest_in(key)
  return head and parse(head, key) or nil
end

-- For a key that is about to be overwritten: another prefix's value is left to that prefix's janitor.
---@type fun(key: string): Value?
function chunked_here(key)
  local head = manifest_in(key)
  return head and parse_own(head, key) or nil
end

---@type fun(key: string, id: string): boolean
function holds(key, id)
  local head = peek(key)
  return head ~= nil and #head == 56 and id_in(head) == id
end

---@type fun(id: string, index: integer): string
function chunk_key(id, index)
  return base .. 'c:' .. id .. ':' .. index
end

-- Runs a command on many chunks at once, and adds up the replies.
---@type fun(command: string, id: string, from: integer, to: integer): integer
function on_chunks(command, id, from, to)
  local sum = 0
  for first = from, to - 1, BATCH do
    local keys = {}
    for index = first, math.min(first + BATCH, to) - 1 do
      keys[#keys + 1] = chunk_key(id, index)
    end
    sum = sum + call(command, unpack(keys))
  end
  return sum
end

-- EXISTS, unlike a read, does not make a chunk look used to Redis's eviction.
---@type fun(value: Value|Record): boolean
function is_whole(value)
  return on_chunks('exists', value.id, 0, value.chunks) == value.chunks
end
