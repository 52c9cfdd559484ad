-- DUMP of a chunked value.

-- The CRC-64 that ends a payload (Jones's polynomial, reflected), in the two halves that Lua's numbers can hold.
---@type fun(bytes: string): string
function crc64(bytes)
  local xor, right, left, mask = bit.bxor, bit.rshift, bit.lshift, bit.band
  local highs, lows, high, low = {}, {}, 0, 0
  for byte = 0, 255 do
    local h, l = 0, byte
    for _ = 1, 8 do
      local odd = mask(l, 1)
      h, l = xor(right(h, 1), odd * 0x95ac9329), xor(right(l, 1), left(h, 31), odd * 0xac4bc9b5)
    end
    highs[byte], lows[byte] = h, l
  end
  for at = 1, #bytes do
    local index = mask(xor(low, bytes:byte(at)), 255)
    high, low = xor(right(high, 8), highs[index]), xor(right(low, 8), left(high, 24), lows[index])
  end
  return struct.pack('<i4i4', low, high)
end

---@type fun(a: Args): any
function on_dump(a)
  local payload = run(a)
  local value = type(payload) == 'string' and #payload < 80 and chunked(a[2])
  if not value then
    return payload
  elseif pcall(begin_writing) then
    return try(a[1], plain_copy(value))
  end
  -- Where no copy can be made: a string, its length in 32 bits, its bytes, and the server's format version.
  local body = '\0\128' .. struct.pack('>I4', value.length) .. read_whole(value) .. payload:sub(-10, -9)
  return body .. crc64(body)
end
