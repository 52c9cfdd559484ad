-- What a client's script reaches once it meets a manifest, a large value or a command that knows them.

RESERVED = 'ERR morsel: keys that start with this prefix are morsel\'s own'

-- Replaces the manifests in the reply of a command that gives values.
---@type fun(a: Args, reply: any): any
function join_reply(a, reply)
  local function join(bytes, key)
    if not is_manifest(bytes) then
      return bytes
    end
    local value = parse(bytes, key)
    local whole, joined = pcall(read_whole, value)
    if whole then
      return joined
    elseif joined ~= LOST or eviction == NEVER or holds(key, value.id) and not evictable(key) then
      error(joined == LOST and DAMAGED or joined, 0)
    elseif holds(key, value.id) and not failure(try('unlink', key)) then
      retire_if_replaced(value)
    end
    return call('get', base .. 'absent')
  end
  if type(reply) ~= 'table' then
    return join(reply, a[2])
  end
  for at = 1, table.maxn(reply) do
    reply[at] = join(reply[at], a[at + 1])
  end
  return reply
end

---@type fun(a: Args): any
function on_set(a)
  return join_reply(a, commit(a, prepare_bytes, run_any_write))
end

---@type fun(a: Args): any
function on_getex(a)
  return join_reply(a, on_persist(a))
end

-- Each command's handler and its arity. shim.rs fills it in from the command table.
---@type table<string, [function, integer]>
HANDLERS = {}

-- Commands that not every server has. Each needs arguments, so its bare name runs nothing.
RECENT = ' msetex delex delifeq digest lcs stralgo sort_ro increx sintercard zintercard hgetdel hgetex hsetex hpersist '
  .. 'hexpire hexpireat hpexpire hpexpireat hexpiretime hpexpiretime httl hpttl '

-- Gives the entry for a command that may meet a sliced key. store/slices/script.rs sets it.
---@type fun(name: string): [function, integer]
sliced_entry = nil

-- With `reply`, the command has run already and gave what may be a manifest. With false, it may meet a sliced key.
---@type fun(reply: any, ...: any): any
function intercept(reply, ...)
  local a = { ... }
  for at = 1, select('#', ...) do
    if type(a[at]) == 'number' then
      a[at] = string.format('%.17g', a[at])
    elseif type(a[at]) ~= 'string' then
      return try(...)
    end
  end
  local name = a[1]:lower()
  if reply then
    return attempt(function() return join_reply(a, reply) end, a)
  elseif a[2] and is_reserved(a[2]) and not (' echo ping publish spublish keys '):find(' ' .. name .. ' ', 1, true) then
    return { err = RESERVED }
  end
  local entry = reply == false and sliced_entry(name) or HANDLERS[name]
  if not entry or #a ~= entry[2] and (entry[2] > 0 or #a < -entry[2])
    or RECENT:find(' ' .. name .. ' ', 1, true) and try(name).err:find('Unknown') then
    return try(...)
  end
  return emulate(entry[1], a)
end
