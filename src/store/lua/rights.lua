-- Scripts run with the client's rights, and one that stopped halfway for want of a right could break a value.

has_access = false

-- Fails for a user who may not touch morsel's keys, before anything is written.
---@type fun()
function check_access()
  has_access = has_access or call('exists', base .. 'absent') == 0
end

-- Whether the user may run a command. Redis 6.2 cannot be asked, so there the command runs, and must change nothing.
-- Nil if a full Redis refused it.
---@type fun(words: string[]): boolean?
function may_run(words)
  if redis.acl_check_cmd then
    return redis.acl_check_cmd(unpack(words))
  end
  local problem = failure(try(unpack(words))) or ''
  if not problem:find('OOM') then
    return not problem:find('can.t run this command')
  end
end

-- Before a handler writes anything.
---@type fun(...: string[])
function require_rights(...)
  for _, words in ipairs({ ... }) do
    local allowed = may_run(words)
    if allowed == nil then
      -- So will it refuse the change. A question that passed for a write would lift that.
      return
    elseif not allowed then
      error('NOPERM morsel: for this command on a chunked or sliced key, this user needs the ACL rule +' .. words[1], 0)
    end
  end
end

-- A value is built in a scratch key, which then takes the place of the client's.
---@type fun()
function require_rename()
  require_rights({ 'rename', base .. 'absent', base .. 'absent' })
end

keeps_ledger = false

-- What entering a value takes. The proxy asks too, but not for a client's script, and Redis 6.2 does not tell it.
---@type fun()
function require_ledger()
  if not keeps_ledger then
    local key = base .. 'absent'
    require_rights({ 'hset', key, '', '', '' }, { 'hincrby', key, '', '' }, { 'set', key, '', '' },
      { 'zadd', key, '', '' }, { 'hget', key, '' }, { 'pexpireat', key, '0' }, { 'time' })
    keeps_ledger = true
  end
end

-- Asking spares Redis's ACL log a refusal. Redis 6.2 cannot be asked, and has none of the limits that store/haul.rs reads.
---@type fun(): boolean?
function may_read_config()
  return redis.acl_check_cmd and redis.acl_check_cmd('config', 'get', '')
end

-- The commands that chunking needs and this user may not run; `keys` stands for morsel's keys.
-- Redis 6.2 cannot be asked about commands.
---@type fun(): string[]
function missing_rights()
  local key, lacking = base .. 'absent', {}
  local needed = 'eval 0 0,multi,exec,time,get K,set K 0,mset K 0,getrange K 0 0,setrange K 0 0,strlen K,unlink K,pttl K,'
    .. 'pexpireat K 0,persist K,hget K 0,hset K 0 0,hdel K 0,hincrby K 0 0,zadd K 0 0,zrem K 0,zcard K,'
    .. 'evalsha 0 0,zrange K 0 0,hmget K 0,hkeys K,hgetall K,append K 0'
  local refusal = failure(try('exists', key))
  if refusal then
    return { refusal:find('command') and not refusal:find('key') and 'exists' or 'keys' }
  end
  for line in (redis.acl_check_cmd and needed or ''):gmatch('[^,]+') do
    local words = {}
    for word in line:gmatch('%w+') do
      words[#words + 1] = word == 'K' and key or word
    end
    lacking[#lacking + 1] = not redis.acl_check_cmd(unpack(words)) and words[1] or nil
  end
  return lacking
end
