-- Long field values. A slice holds their manifests, and their chunks belong to the collection.

---@type fun(c: Collection, stored: string|false): Value|false
function chunked_field(c, stored)
  return c.big > 0 and is_manifest(stored) and parse(stored, c.key)
end

---@type fun(c: Collection, stored: string|false): string|false
function resolve(c, stored)
  local value = chunked_field(c, stored)
  return value and read_whole(value) or stored
end

---@type fun(c: Collection, member: string): string|false
function value_of(c, member)
  return resolve(c, (stored_value(c, member)))
end

-- Turns the manifests among a slice's fields and values, or values alone, into bytes.
---@type fun(c: Collection, items: string[], step: integer): string[]
function resolve_all(c, items, step)
  for at = step, c.big > 0 and #items or 0, step do
    items[at] = resolve(c, items[at])
  end
  return items
end

-- Shows `visit` each chunked value of a slice, with its field.
---@type fun(c: Collection, index: integer, visit: fun(value: Value, field: string): any)
function each_chunked(c, index, visit)
  local items = c.big > 0 and state_of(c, index) == 'hash' and read_slice(c, index, 'hgetall') or {}
  for at = 2, #items, 2 do
    if is_manifest(items[at]) then
      visit(parse(items[at], c.key), items[at - 1])
    end
  end
end

-- Makes a chunked value the collection's, whatever name that has now or later.
---@type fun(c: Collection, value: Value, record: Record): string
function adopt_value(c, value, record)
  record.kind, record.state, record.leased, record.owner = FIELD_VALUE, LIVE, 0, base .. 'f:' .. c.id
  save(record)
  stamp_value(c, record)
  c.big = c.big + value.length
  return value.manifest
end

-- The records of the values that the proxy has uploaded for this command, by their manifests.
---@type table<string, Record>
uploads = {}

-- What a slice is to hold for a value.
---@type fun(c: Collection, bytes: string): string
function keep_value(c, bytes)
  if uploads[bytes] then
    return adopt_value(c, parse(bytes), uploads[bytes])
  elseif #bytes >= 56 and (#bytes > rule_for(c.key) or is_manifest(bytes)) then
    return adopt_value(c, store(c.key, bytes))
  end
  return bytes
end

-- A snapshot may still show the value, and then the janitor waits for it.
---@type fun(c: Collection, stored: string|false)
function drop_value(c, stored)
  local value = chunked_field(c, stored)
  if value then
    local record = load_record(value.id) or enroll(value.id, LIVE, value.chunks, value.length, base .. 'f:' .. c.id)
    c.big = c.big - value.length
    if c.snapshots == '' then
      return retire(record)
    end
    record.kind, record.since = FORMER_VALUE, now()
    save(record)
    schedule(record.id, now() + FIRST_LOOK)
  end
end
