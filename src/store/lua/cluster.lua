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

---@type fun(tag: string, counts: boolean): any[]
function describe_ledger(tag, counts)
  local due = tonumber(call('zrange', base .. 'due', 0, 0, 'WITHSCORES')[2]) or now()
  local row = { tag, now() - due, queued_garbage(), 0, 0, 0 }
  if counts then
    row[4] = tonumber(call('hget', base .. 'totals', 'chunks')) or 0
    row[5], row[6] = own_keys()
  end
  return row
end

-- Looks into many slots of this node, given by their tags. For each ledger it returns the tag, by how many milliseconds
-- the janitor is late, and the garbage; from `detail` 1 on, also the chunks and `own_keys`. A slot that moves gives its
-- tag only. With `detail` 2, the number of the clients' keys comes last, if Redis tells it.
---@type fun(tags: string, detail: string): any[]
function survey(tags, detail)
  local found, client_keys = {}, 0
  local counts_keys = detail == '2' and not failure(try('cluster', 'countkeysinslot', 0))
  for tag in tags:gmatch('....') do
    base = reserved .. tag .. '}'
    local roots = try('exists', base .. 'absent', base .. 'totals', base .. 'due', base .. 'fences')
    if failure(roots) then
      found[#found + 1] = { tag }
    else
      local row = (roots > 0 or tag == '0000') and describe_ledger(tag, detail ~= '0') or nil
      found[#found + 1] = row
      if counts_keys then
        local all = call('cluster', 'countkeysinslot', slot_of(tag))
        client_keys = client_keys + math.max(all - (row and row[5] or 0), 0)
      end
    end
  end
  found[#found + 1] = counts_keys and client_keys or nil
  return found
end
