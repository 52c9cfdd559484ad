-- Commands that list or count keys, without morsel's own.

---@type fun(key: string): boolean
function is_reserved(key)
  return key:sub(1, #reserved) == reserved
end

---@type fun(keys: string[]): string[]
function visible(keys)
  local kept = {}
  for _, key in ipairs(keys) do
    kept[#kept + 1] = not is_reserved(key) and key or nil
  end
  return kept
end

-- How many keys of this database are morsel's, and how many of those have a TTL.
---@type fun(): integer, integer
function own_keys()
  local totals, fixed = call('hmget', base .. 'totals', 'chunks', 'expiring'), {}
  for at, name in ipairs({ 'due', 'retired', 'totals', 'migrating', 's:rules' }) do
    fixed[at] = base .. name
  end
  for digit = 0, 15 do
    fixed[#fixed + 1] = base .. string.format('s:1:%x', digit)
  end
  local scanning = call('exists', base .. 'scan', base .. 'survey', base .. 'strays', base .. 'fences')
  local ledger = scanning + call('exists', unpack(fixed)) + 2 * call('zcard', base .. 'due')
  return ledger + math.max(tonumber(totals[1]) or 0, 0), scanning + math.max(tonumber(totals[2]) or 0, 0)
end

-- `own_keys` of each database named in the arguments.
---@type fun(): integer[][]
function count_own_keys()
  local counts = {}
  for at, database in ipairs(ARGV) do
    call('select', database)
    counts[at] = { own_keys() }
  end
  return counts
end

---@type fun(a: Args): any
function on_dbsize(a)
  local size = placement > 0 and { err = 'ERR morsel: on a cluster, a script cannot use DBSIZE' } or run(a)
  return failure(size) and size or math.max(size - own_keys(), 0)
end

---@type fun(a: Args): any
function on_keys(a)
  if allows_keys == 0 then
    return { err = 'ERR morsel: KEYS is turned off by server.allow_keys; use SCAN' }
  end
  local keys = run(a)
  return failure(keys) and keys or visible(keys)
end

---@type fun(a: Args): any
function on_scan(a)
  local page = run(a)
  return failure(page) and page or { page[1], visible(page[2]) }
end

---@type fun(): string?
function random_owner()
  for _, shard in ipairs(call('zrandmember', base .. 'due', 20)) do
    for _, id in ipairs(call('zrandmember', base .. 'd:' .. shard, 5)) do
      local record = load_record(id)
      if record and call('exists', record.owner) == 1 then
        return record.owner
      end
    end
  end
end

---@type fun(a: Args): any
function on_randomkey(a)
  for _ = 1, 200 do
    local key = run(a)
    if type(key) ~= 'string' or not is_reserved(key) then
      return key
    end
  end
  -- Nearly all keys are chunks. A scan from a random place goes on to the end, and then once from the start.
  local dice = random_number()
  for _, cursor in ipairs({ tostring(dice), '0' }) do
    local pages = 0
    repeat
      local page = on_scan({ 'scan', cursor, 'COUNT', '1000' })
      local key = page[2][dice % math.max(#page[2], 1) + 1] or pages == 4 and random_owner()
      if key then
        return key
      end
      cursor, pages = page[1], pages + 1
    until cursor == '0'
  end
  return call('get', base .. 'absent')
end

---@type fun(a: Args): any
function on_info(a)
  local reply = run(a)
  local verbatim = type(reply) == 'table' and reply.verbatim_string
  if failure(reply) then
    return reply
  end
  local line = '\ndb(%d+):keys=(%d+),expires=(%d+)([^\n]*)'
  local text = (verbatim and verbatim.string or reply):gsub(line, function(database, keys, expires, rest)
    local own = in_database(database, function() return { own_keys() } end)
    return keys - own[1] <= 0 and ''
      or '\ndb' .. database .. ':keys=' .. keys - own[1] .. ',expires=' .. math.max(expires - own[2], 0) .. rest
  end)
  return verbatim and { verbatim_string = { format = verbatim.format, string = text } } or text
end
