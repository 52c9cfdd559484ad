-- Adds and removes one member of a sliced collection. A set's members have the empty value.

-- Keeps the copy that `restore` is making up to date. One that is gone, or that this user may not write, is given up.
---@type fun(c: Collection, member: string, bytes: string?)
function mirror_to_plain(c, member, bytes)
  local plain = chunk_key(c.plain, 0)
  local name = c.kind == 'set' and (bytes and 'sadd' or 'srem') or bytes and 'hset' or 'hdel'
  if call('exists', plain) == 0 or failure(run({ name, plain, member, c.kind == 'hash' and bytes or nil })) then
    c.plain = ''
  end
end

-- Returns 1 if the member is new. With `only_new`, one that exists is left alone.
---@type fun(c: Collection, member: string, bytes: string, only_new: boolean?): integer
function put(c, member, bytes, only_new)
  local old, index = stored_value(c, member)
  if old and only_new then
    return 0
  end
  touch_owner(c)
  local stored = keep_value(c, bytes)
  add_to_slice(c, index, { member, stored })
  drop_value(c, old)
  c.count, c.bytes = c.count + (old and 0 or 1), c.bytes + #stored + (old and -#old or #member)
  if c.plain ~= '' then
    mirror_to_plain(c, member, uploads[bytes] and resolve(c, stored) or bytes)
  end
  while overfills(c, c.slices) and add_slice(c) do end
  return old and 0 or 1
end

-- For one member. A copy whose key shrank while it was made has many slices to spare.
MOST_MERGES = 16

-- Returns 1 if the member was there.
---@type fun(c: Collection, member: string): integer
function erase(c, member)
  local old, index = stored_value(c, member)
  if not old then
    return 0
  end
  take_from_slice(c, index, { member })
  drop_value(c, old)
  c.count, c.bytes = c.count - 1, c.bytes - #member - #old
  if c.plain ~= '' then
    mirror_to_plain(c, member)
  end
  for _ = 1, c.is_copy and 0 or MOST_MERGES do
    if c.slices == 1 or overfills(c, c.slices / 4) or not remove_slice(c) then
      break
    end
  end
  return 1
end
