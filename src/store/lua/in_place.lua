-- Commands that change part of a value.

-- Adds bytes to a chunked value. Chunks only ever grow at their end, so an older manifest still reads what it did.
---@type fun(value: Value, tail: string): number
function extend(value, tail)
  local last, room = chunk_key(value.id, value.chunks - 1), value.chunks * value.stride - value.length
  if call('strlen', last) ~= value.stride - room then
    lose(value)
  end
  local length = value.length + #tail
  require_rights({ 'set', value.key, '', '' })
  if #tail < room then
    call('append', last, tail)
  else
    require_ledger()
    local record = record_of(value)
    record.chunks, record.bytes = math.ceil(length / value.stride), length
    save(record)
    if room > 0 then
      -- APPEND leaves spare room in a string, which a full chunk should not keep.
      call('set', last, call('get', last) .. tail:sub(1, room), 'KEEPTTL')
    end
    count_chunks(record, record.chunks - value.chunks)
    for index = value.chunks, record.chunks - 1 do
      local offset = index * value.stride - value.length
      call('set', chunk_key(value.id, index), tail:sub(offset + 1, offset + value.stride))
    end
    stamp_expiry(record, value.chunks)
  end
  call('set', value.key, manifest_of(value.manifest:sub(13, 28), length, value.stride, value.codec), 'KEEPTTL')
  return length
end

---@type fun(a: Args): any
function on_append(a)
  local key, tail = a[2], a[3]
  local length = length_of(key)
  if failure(length) then
    return length.err:find('^WRONGTYPE') and run(a) or length
  end
  local value = length == 56 and chunked(key)
  local total = (value and value.length or length) + #tail
  if total > max_length then
    return { err = 'ERR string exceeds maximum allowed size (proto-max-bulk-len)' }
  end
  if not value and (total <= rule_for(key) or not needs_chunks(key, total, peek(key) .. tail:sub(1, 57))) then
    local reply = run(a)
    if reply == 56 then
      disarm(key)
    end
    return reply
  end
  -- Appending nothing has Redis check the client's rights and its memory, and send the notification.
  check_access()
  local plain_end = value and (require_gathered(value) or expanded(value, value.chunks - 1))
  call(a[1], key, '')
  if value then
    if plain_end then
      call('set', chunk_key(value.id, value.chunks - 1), plain_end, 'KEEPTTL')
    end
    return extend(value, tail)
  elseif length > 0 then
    return extend(split(key, length), tail)
  end
  local stored, record = store(key, tail)
  call('set', key, stored.manifest, 'KEEPTTL')
  follow_ttl(record)
  return total
end

-- Set if the proxy waits, and so can thaw a long value itself and send the command again. store/thaw.rs knows the words.
defers_thaw = false
THAW_AHEAD = 'TRYAGAIN morsel: thaw ahead'

-- Turns a chunked value back into a plain string. The owner changes last, so a failure leaves it whole.
---@type fun(value: Value)
function thaw(value)
  require_rename()
  if defers_thaw and not converts_at_once(value.length, value.stride) then
    error(THAW_AHEAD, 0)
  end
  local copy = plain_copy(value)
  copy_deadline(value.key, copy)
  call('rename', copy, value.key)
  retire_if_replaced(value)
end

-- Thaws the key unless the command is going to fail, which a rehearsal on an empty key shows. A thaw also breaks a WATCH,
-- so `if_idle` gives the reply of a command that would change nothing.
---@type fun(a: Args, runner: (fun(a: Args): any), if_idle: (fun(value: Value): any)?): any
function change_in_place(a, runner, if_idle)
  local key, value = a[2], chunked(a[2])
  if value then
    local rehearsal = try(a[1], scratch_key(), unpack(a, 3))
    local early = failure(rehearsal) and rehearsal or if_idle and if_idle(value)
    if early then
      return early
    end
    thaw(value)
  end
  local reply = runner(a)
  if not failure(reply) then
    disarm(key)
  end
  return reply
end

---@type fun(a: Args): any
function on_setbit(a)
  return change_in_place(a, run, function(value)
    if tonumber(a[3]) < value.length * 8 and bit_at(value, tonumber(a[3])) == tonumber(a[4]) then
      -- A manifest's first bit is set. Redis checks the client's rights, and does what it does for an idle write.
      call(a[1], a[2], 0, 1)
      return tonumber(a[4])
    end
  end)
end

---@type fun(a: Args): any
function on_setrange(a)
  if a[4] == '' then
    return unless_plain(a, function(value) return value.length end)
  end
  return change_in_place(a, run)
end

-- Redis reads no float longer than this, and refuses a manifest in the same words.
LONGEST_FLOAT = 5120

-- INCRBYFLOAT and INCREX.
---@type fun(a: Args): any
function on_float(a)
  local value = chunked(a[2])
  if value and value.length <= LONGEST_FLOAT then
    local rehearsal = try(a[1], plain_copy(value), unpack(a, 3))
    if failure(rehearsal) then
      return rehearsal
    end
    thaw(value)
  end
  return run(a)
end

-- Before a command that morsel does not know. The arguments after the name are its keys.
---@type fun(a: Args): any
function thaw_keys(a)
  for at = 2, #a do
    local value = chunked(a[at])
    if value and value.length == 56 and is_manifest(read_whole(value)) then
      return { err = 'ERR morsel: this value looks like a manifest, so a command that morsel lacks cannot have it' }
    elseif value then
      thaw(value)
    end
  end
  return 0
end
