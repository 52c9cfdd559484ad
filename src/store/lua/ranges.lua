-- Reads of a part of a value, or about it. Each runs the client's command first: on a manifest that checks the
-- arguments, and on any other key it is the answer.

-- Calls `answer` only for a chunked value and valid arguments.
---@type fun(a: Args, answer: fun(value: Value): any): any
function unless_plain(a, answer)
  local reply = run(a)
  local value = not failure(reply) and chunked(a[2])
  if value then
    return answer(value)
  end
  return reply
end

-- Redis's reading of a range whose ends may count from the back.
---@type fun(first: number, last: number, length: number): number, number
function clamp(first, last, length)
  first, last = first < 0 and first + length or first, last < 0 and last + length or last
  return math.max(first, 0), math.min(math.max(last, 0), length - 1)
end

---@type fun(a: Args): any
function on_strlen(a)
  local length = run(a)
  local value = length == 56 and chunked(a[2])
  return value and value.length or length
end

---@type fun(a: Args, read: fun(value: Value, first: number, last: number): any): any
function get_range(a, read)
  return unless_plain(a, function(value)
    local from, to = tonumber(a[3]), tonumber(a[4])
    local first, last = clamp(from, to, value.length)
    return (first > last or to < 0 and from < 0 and from > to) and '' or read(value, first, last)
  end)
end

---@type fun(a: Args): any
function on_getrange(a)
  return get_range(a, read_range)
end

-- A long or sealed range is left to the proxy to stream: it gets the manifest, the first byte and the length. A short one
-- comes after those, if the proxy could have guessed it from the manifest; see store/guess.rs.
---@type fun(a: Args): any
function view_range(a)
  return get_range(a, function(value, first, last)
    local bytes = last - first < 16384 and value.codec == 0 and not value.spread and read_range(value, first, last)
    local defies_guess = bytes and (math.min(tonumber(a[3]), tonumber(a[4])) < 0 or last % value.stride < last - first)
    return defies_guess and bytes or { value.manifest, first, last - first + 1, bytes or nil }
  end)
end

---@type fun(value: Value, offset: number): integer
function bit_at(value, offset)
  local place = math.floor(offset / 8)
  return place < value.length and math.floor(read_range(value, place, place):byte() / 2 ^ (7 - offset % 8)) % 2 or 0
end

---@type fun(a: Args): any
function on_getbit(a)
  return unless_plain(a, function(value) return bit_at(value, tonumber(a[3])) end)
end

-- BITPOS for the bit `wanted` in a span of one chunk, or without it, BITCOUNT.
---@type fun(value: Value, index: integer, span: any[], wanted: string?): number
function scan_bits(value, index, span, wanted)
  local plain = expanded(value, index)
  if not plain then
    local key = present_chunk(value, index)
    return wanted and call('bitpos', key, wanted, unpack(span)) or call('bitcount', key, unpack(span))
  end
  local scale, sought, count = span[3] and word_of(span[3]) == 'bit' and 1 or 8, tonumber(wanted), 0
  for at = span[1] * scale, (span[2] + 1) * scale - 1 do
    local set = bit.rshift(plain:byte(bit.rshift(at, 3) + 1), 7 - at % 8) % 2
    if set == sought then
      return at
    end
    count = count + set
  end
  return wanted and -1 or count
end

-- Goes through the chunks of a range given in bytes or bits, until `visit` returns something.
-- It gets a chunk's number and the range within it.
---@type fun(value: Value, first: number, last: number, unit: string?, visit: function): number?, number?
function each_span(value, first, last, unit, visit)
  local scale = unit and word_of(unit) == 'bit' and 8 or 1
  local width = value.stride * scale
  first, last = clamp(first, last, value.length * scale)
  if first > last then
    return -1
  end
  for index = math.floor(first / width), math.floor(last / width) do
    local span = { math.max(first - index * width, 0), math.min(last - index * width, width - 1), unit }
    local found = visit(index, span)
    if found then
      return found
    end
  end
end

---@type fun(a: Args): any
function on_bitcount(a)
  return unless_plain(a, function(value)
    local first, last, sum = tonumber(a[3] or 0), tonumber(a[4] or -1), 0
    if not (a[4] and first < 0 and last < 0 and first > last) then
      each_span(value, first, last, a[5], function(index, span) sum = sum + scan_bits(value, index, span) end)
    end
    return sum
  end)
end

---@type fun(a: Args): any
function on_bitpos(a)
  return unless_plain(a, function(value)
    local found = each_span(value, tonumber(a[4] or 0), tonumber(a[5] or -1), a[6], function(index, span)
      local position = scan_bits(value, index, span, a[3])
      return position >= 0 and index * value.stride * 8 + position or nil
    end)
    -- With no end given, a string is taken to go on in zeros.
    return found or a[3] == '0' and not a[5] and value.length * 8 or -1
  end)
end

---@type fun(a: Args): any
function on_memory(a)
  local usage = run(a)
  -- Looking into a key makes it recently used, so only keys of a manifest's size are looked into.
  local value = type(usage) == 'number' and usage > 56 + #a[3] and usage < 200 + 2 * #a[3] and chunked(a[3])
  if not value then
    return usage
  elseif is_spread(value) then
    return usage + value.length
  end
  local function usage_of(index)
    return call('memory', 'usage', chunk_key(value.id, index)) or lose(value)
  end
  -- Full chunks differ only if they are compressed.
  local full = value.chunks - 1
  local samples = math.min(full, value.codec > 0 and 16 or 1)
  for sample = 0, samples - 1 do
    usage = usage + usage_of(math.floor(sample * full / samples)) * full / samples
  end
  return math.floor(usage) + usage_of(full)
end

-- Valkey keeps a string of a manifest's length inside its key.
---@type fun(a: Args): any
function on_object(a)
  local reply = run(a)
  return reply == 'embstr' and redis.VALKEY_VERSION and chunked(a[3]) and 'raw' or reply
end
