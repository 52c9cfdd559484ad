-- Where the parts of a sliced hash or set are. docs/slices.md describes the format.
--
-- The owner holds a marker, which names the collection. Chunk 0 is its header, and the next chunks are its slices.
-- A slice is a hash, also for a set; an empty one is an empty string, so that one which is missing has been lost.

---@alias Kind 'hash'|'set'

---@class Collection
---@field id string
---@field key string? Its owner.
---@field kind Kind?
---@field count number Its members.
---@field bytes number In its slices.
---@field big number The bytes of its chunked values.
---@field slices integer
---@field target integer The most members that its slices have on average.
---@field salt string Keeps clients from choosing members that fall into one slice.
---@field expiry number The deadline that its chunks carry, or 0; -1 once its chunked values are being retired.
---@field unwalked integer This many slices have yet to learn of a change to `expiry`.
---@field plain string The id of the plain copy that `restore` is making, or empty.
---@field snapshots string The ids of its readers' snapshots.
---@field states table<integer, string> The types of the slices that this command has looked at.
---@field is_copy boolean? Whether `migrate` is still filling it, and has made its slices ahead.
---@field is_unsaved boolean? Whether `quick_write` has changed its header.
---@field changed boolean? Whether its owner has no need to be touched (again).

-- The number of members above which a key is sliced: infinite while it may not be, and nil under no slicing rule.
---@type fun(key: string): number?
function slice_limit(key)
  local stop = #context - 3
  local at, excepted = stop - struct.unpack('>I4', context, stop), false
  while at < stop do
    local limit, pattern, next_at = struct.unpack('>dHc0', context, at)
    local matches = key:find(pattern)
    if limit >= 0 and matches and not excepted then
      return limit
    end
    at, excepted = next_at, limit < 0 and (excepted or matches)
  end
end

---@type fun(kind: Kind): string
function marker_head(kind)
  return MAGIC .. (kind == 'hash' and '\1\1\0\0' or '\1\2\0\0') .. stamp
end

-- A key's type as clients know it, and its id if it is sliced.
--
-- The marker of a hash is the one member of a set, and that of a set the one field of a hash. So Redis itself answers
-- WRONGTYPE to the commands of every other type, and to any client that does not know slices.
---@type fun(key: string): string, string?
function identify(key)
  local stored = call('type', key).ok
  local kind = stored == 'set' and 'hash' or stored == 'hash' and 'set'
  if kind then
    local members = call(kind == 'hash' and 'srandmember' or 'hrandfield', key, '3')
    -- A `touch_owner` that is cut short leaves an empty member.
    local marker = not members[3] and (members[1] == '' and members[2] or (members[2] or '') == '' and members[1])
    -- In a cluster, a script may ask about a key of another slot, whose marker has another tag.
    if marker and #marker == 52 and (marker:sub(1, 20) == marker_head(kind)
      or placement > 0 and marker:sub(1, 12) .. stamp:sub(1, 4) .. marker:sub(17, 20) == marker_head(kind)) then
      return kind, marker:sub(21)
    end
  end
  return stored
end

-- Lets WATCH and tracking see a change. As a script's first write, it also fails when Redis is out of memory.
---@type fun(c: Collection)
function touch_owner(c)
  if c.changed then
    return
  elseif c.kind == 'hash' then
    call('sadd', c.key, '')
    call('srem', c.key, '')
  else
    call('hset', c.key, marker_head('set') .. c.id, '')
  end
  c.changed = true
end

-- Nil if the header is lost.
---@type fun(id: string, key: string?, kind: Kind?): Collection?
function load_collection(id, key, kind)
  local packed = call('hget', base .. 'c:' .. id .. ':0', '')
  if packed then
    local count, bytes, big, slices, target, salt, expiry, unwalked, plain, at =
      struct.unpack('>dddI4I4c8dI4Bc0', packed)
    return { id = id, key = key, kind = kind, count = count, bytes = bytes, big = big, slices = slices, target = target,
      salt = salt, expiry = expiry, unwalked = unwalked, plain = plain, snapshots = packed:sub(at), states = {} }
  end
end

-- The header is a hash, so that whoever may write a slice may write it too.
---@type fun(c: Collection)
function save_header(c)
  call('hset', base .. 'c:' .. c.id .. ':0', '', struct.pack('>dddI4I4c8dI4B', c.count, c.bytes, c.big, c.slices,
    c.target, c.salt, c.expiry, c.unwalked, #c.plain) .. c.plain .. c.snapshots)
end

---@type fun(id: string, index: integer): string
function slice_key(id, index)
  return string.format('%sc:%s:%d', base, id, index + 1)
end

-- Linear hashing: the number of slices alone says which one has a hash, so there is no directory.
-- Also returns the power of two that tells that slice's hashes from all others.
---@type fun(slices: integer, hash: integer): integer, integer
function slice_at(slices, hash)
  local _, exponent = math.frexp(slices)
  local half = 2 ^ (exponent - 1)
  if hash % half + half < slices then
    return hash % (2 * half), 2 * half
  end
  return hash % half, half
end

---@type fun(c: Collection, member: string, slices: integer?): integer
function index_of(c, member, slices)
  return (slice_at(slices or c.slices, tonumber(redis.sha1hex(c.salt .. member):sub(1, 6), 16)))
end

-- Slices hold 32 KiB on average. More of them would not help members that are larger than that by themselves.
-- It judges by the collection's own count and bytes, unless it is given others.
---@type fun(c: Collection, slices: number, count: number?, bytes: number?): boolean
function overfills(c, slices, count, bytes)
  count, bytes = count or c.count, bytes or c.bytes
  return (count > slices * c.target or bytes > slices * 32768 and slices < 4 * count) and slices < 2 ^ 24
end

-- Measuring a plain key exactly takes as long as reading it, so it is done about once in this many bytes written.
---@type number
until_measured = (seed:byte(1) * 256 + seed:byte(2)) % 8192
