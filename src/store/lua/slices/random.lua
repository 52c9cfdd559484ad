-- Random members, each as likely as any other.

-- A client's script may depend on the sequence of `math.random`, so morsel has its own.
---@type integer?
random_state = nil

-- From 0 to `bound` - 1.
---@type fun(bound: integer): integer
function random_below(bound)
  random_state = (random_state or random_number() + 1) * 48271 % 2147483647
  return math.floor(random_state / 2147483647 * bound)
end

-- Draws a slice, and keeps it with a chance in proportion to its size.
---@type fun(c: Collection): fun(): string
function sampler(c)
  local sizes, ceiling = {}, math.min(math.ceil(3 * c.count / c.slices) + 12, c.count)
  return function()
    for _ = 1, 1000000 do
      local index = random_below(c.slices)
      local key = filled(c, index)
      sizes[index] = sizes[index] or key and call('hlen', key) or 0
      ceiling = math.max(ceiling, sizes[index])
      if random_below(ceiling) < sizes[index] then
        return call('hrandfield', key)
      end
    end
    error(DAMAGED, 0)
  end
end

-- Distinct members, or with a negative count, independent ones.
---@type fun(c: Collection, count: number): string[]
function draw(c, count)
  local drawn, seen = {}, {}
  if math.abs(count) * 3 < c.count then
    local sample = sampler(c)
    while #drawn < math.abs(count) do
      local member = sample()
      drawn[#drawn + 1] = (count < 0 or not seen[member]) and member or nil
      seen[member] = true
    end
    return drawn
  end
  local all = list_members(c, 'hkeys')
  for at = 1, count < 0 and -count or math.min(count, #all) do
    local pick = count < 0 and 1 + random_below(#all) or at + random_below(#all - at + 1)
    drawn[at] = all[pick]
    if count > 0 then
      all[pick] = all[at]
    end
  end
  return drawn
end

-- Redis would stop at the client's output limit; a script has none.
MOST_DRAWS = 10000000

-- HRANDFIELD and SRANDMEMBER.
---@type fun(a: Args): any
function sliced_random(a)
  local count = tonumber(a[3] or 1)
  if count and count < -MOST_DRAWS and select(2, open(a[2])) == kind_wanted(a) then
    rehearse(a)
    return { err = 'ERR morsel: under a slicing rule, a negative count may ask for ten million members at most' }
  end
  return reading(a, function(c)
    rehearse(a)
    local members, paired = draw(c, count), {}
    for at, field in ipairs(a[4] and members or {}) do
      paired[2 * at - 1], paired[2 * at] = field, value_of(c, field)
    end
    return a[4] and paired or a[3] and members or members[1]
  end)
end
