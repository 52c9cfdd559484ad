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
