-- A user has its own rights on a sliced key: those for its command, and those for what morsel does in its place.

-- Fails in Redis's words if the user may not run the command. Redis 6.2 cannot be asked, so there the command runs, and
-- does nothing, since it meets a marker.
---@type fun(a: Args)
function permit(a)
  local last = math.min(#a, 4000)
  if not (redis.acl_check_cmd and redis.acl_check_cmd(unpack(a, 1, last))) then
    local problem = failure(try(unpack(a, 1, last)))
    if problem and not problem:find('^WRONGTYPE') then
      error(problem, 0)
    end
  end
end

-- A change that stopped halfway for want of a right would leave the slices at odds with the header.
---@type fun()
function check_rights()
  local key = base .. 'absent'
  for name, count in pairs(redis.acl_check_cmd and { hset = 3, hdel = 2, hincrby = 3, hgetall = 1, set = 2, unlink = 1,
    exists = 1, zadd = 3, zcard = 1, time = 0, copy = 2, getbit = 2, setbit = 3, persist = 1, pexpireat = 2 } or {}) do
    if not redis.acl_check_cmd(name, unpack({ key, key, key }, 1, count)) then
      error('NOPERM morsel: to change a sliced key, this user needs the ACL rule +' .. name, 0)
    end
  end
end
