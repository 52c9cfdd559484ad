-- One page of a scan of the keys that match ARGV[2], from the cursor ARGV[1].
-- Returns the next cursor, the most elements in a collection and the most bytes in a string.
local measures = { string = 'STRLEN', hash = 'HLEN', list = 'LLEN', set = 'SCARD', zset = 'ZCARD', stream = 'XLEN' }
local page = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 10000)
local elements, bytes = 0, 0
for _, key in ipairs(page[2]) do
  local kind = redis.call('TYPE', key).ok
  local size = measures[kind] and redis.call(measures[kind], key) or 0
  if kind == 'string' then
    bytes = math.max(bytes, size)
  else
    elements = math.max(elements, size)
  end
end
return { page[1], elements, bytes }
