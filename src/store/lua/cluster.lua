-- In a cluster, each slot that holds a chunked value has a ledger of its own.

OTHER_SLOT = 'ERR morsel: on a cluster, a script can use large values only in the slot of the keys that it declares'

-- As CLUSTER KEYSLOT, which a user may lack.
---@type fun(key: string): integer
function slot_of(key)
  local tag, sum = key:match('^[^{]*{([^}]+)}') or key, 0
  for at = 1, #tag do
    sum = bit.bxor(sum, tag:byte(at) * 256)
    for _ = 1, 8 do
      sum = sum < 32768 and sum * 2 or bit.bxor(sum * 2, 0x11021)
    end
  end
  return sum % 16384
end

-- Chunks in another slot than their owner's would be parted from it.
---@type fun(owner: string)
function check_slot(owner)
  if placement > 0 and slot_of(owner) ~= slot_of(base) then
    error(OTHER_SLOT, 0)
  end
end

-- Looks into many slots of this node, given by their tags. For each ledger it returns the tag, by how many milliseconds
-- the janitor is late, the garbage and the chunks, then with `counts`, `own_keys`. A slot that moves gives its tag only.
---@type fun(tags: string, counts: string): any[]
function survey(tags, counts)
  local found = {}
  for at = 1, #tags, 4 do
    local tag = tags:sub(at, at + 3)
    base = reserved .. tag .. '}'
    local roots = try('exists', base .. 'absent', base .. 'totals', base .. 'due', base .. 'fences')
    if failure(roots) then
      found[#found + 1] = { tag }
    elseif roots > 0 or tag == '0000' then
      local due = tonumber(call('zrange', base .. 'due', 0, 0, 'WITHSCORES')[2]) or now()
      local row = { tag, now() - due, queued_garbage(), 0, 0, 0 }
      if counts == '1' then
        row[4] = tonumber(call('hget', base .. 'totals', 'chunks')) or 0
        row[5], row[6] = own_keys()
      end
      found[#found + 1] = row
    end
  end
  return found
end
