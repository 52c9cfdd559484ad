-- The map from clients' script SHAs to those of the wrapped scripts; see catalog.rs.

MOST_SCRIPTS_A_MAP = 4000

-- The arguments are pairs of SHAs. A full map drops an entry at random.
---@type fun()
function record_scripts()
  begin_writing()
  for at = 1, #ARGV, 2 do
    local map = base .. 's:1:' .. ARGV[at]:sub(1, 1)
    if call('hlen', map) >= MOST_SCRIPTS_A_MAP then
      call('hdel', map, call('hrandfield', map))
    end
    call('hset', map, ARGV[at], ARGV[at + 1])
  end
end

-- A flush or swap in a client's script. Redis's scripts survive it, so their map must, and so must the slicing rules.
-- The proxy cannot foresee such a flush; catalog.rs covers a client's own, which may span a cluster's nodes.
---@type fun(a: Args): any
function on_flush(a)
  local maps = {}
  in_database(0, function()
    for digit = 0, 16 do
      local map = base .. (digit < 16 and string.format('s:1:%x', digit) or 's:rules')
      local fields = try('hgetall', map)
      maps[map] = fields.map and flatten(fields.map) or fields
      if a[1]:lower() == 'swapdb' then
        try('unlink', map)
      end
    end
  end)
  local reply = run(a)
  for map, fields in pairs(maps) do
    for at = 1, #fields, BATCH do
      in_database(0, function() try('hset', map, unpack(fields, at, math.min(at + BATCH - 1, #fields))) end)
    end
  end
  return reply
end

-- A reply that `redis.setresp(3)` has made a map.
---@type fun(map: table<string, string>): string[]
function flatten(map)
  local fields = {}
  for field, value in pairs(map) do
    fields[#fields + 1] = field
    fields[#fields + 1] = value
  end
  return fields
end
