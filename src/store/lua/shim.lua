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

-- Each command's handler, and its arity as in command/table.rs.
---@type table<string, [function, integer]>
HANDLERS = {
  set = { on_set, -3 }, setnx = { on_set, 3 }, getset = { on_set, 3 }, setex = { on_set, 4 }, psetex = { on_set, 4 },
  mset = { on_set, -3 }, msetnx = { on_set, -3 }, msetex = { on_set, -4 },
  delex = { on_delex, -2 }, delifeq = { on_delifeq, 3 }, getex = { on_getex, -2 }, persist = { on_persist, 2 },
  strlen = { on_strlen, 2 }, getrange = { on_getrange, 4 }, substr = { on_getrange, 4 }, getbit = { on_getbit, 3 },
  bitcount = { on_bitcount, -2 }, bitpos = { on_bitpos, -3 }, memory = { on_memory, -2 }, object = { on_object, -2 },
  dump = { on_dump, 2 }, digest = { on_digest, 2 }, lcs = { on_lcs, -3 }, stralgo = { on_stralgo, -2 },
  bitop = { on_bitop, -4 }, sort = { on_sort, -2 }, sort_ro = { on_sort, -2 },
  append = { on_append, 3 }, setbit = { on_setbit, 4 }, setrange = { on_setrange, 4 },
  incrbyfloat = { on_float, 3 }, increx = { on_float, -2 },
  ['bitfield'] = { on_bitfield, -2 }, bitfield_ro = { on_bitfield, -2 },
  rename = { on_rename, 3 }, renamenx = { on_rename, 3 }, copy = { on_copy, -3 }, move = { on_move, 3 },
  restore = { on_restore, -4 }, ['restore-asking'] = { on_restore, -4 }, migrate = { on_migrate, -6 },
  select = { on_select, 2 }, dbsize = { on_dbsize, 1 }, keys = { on_keys, 2 }, scan = { on_scan, -2 },
  randomkey = { on_randomkey, 1 }, info = { on_info, -1 },
  flushdb = { on_flush, -1 }, flushall = { on_flush, -1 }, swapdb = { on_flush, 3 },
}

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
