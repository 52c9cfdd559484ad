-- Expands a compressed chunk, since Redis gives Lua no library for that. Both work on tables of byte values.

-- LZ4's block format.
---@type fun(input: integer[], length: integer): integer[]
function expand_lz4(input, length)
  local out, size, at = {}, 0, 1
  local function lengthen(count)
    local more = count == 15 and 255 or 0
    while more == 255 do
      more, at = input[at], at + 1
      count = count + more
    end
    return count
  end
  while true do
    local token = input[at]
    at = at + 1
    local literals = lengthen(math.floor(token / 16))
    assert(size + literals <= length)
    for offset = 1, literals do
      out[size + offset] = input[at + offset - 1]
    end
    size, at = size + literals, at + literals
    if not input[at] then
      return out
    end
    local distance = input[at] + input[at + 1] * 256
    at = at + 2
    local last = size + lengthen(token % 16) + 4
    assert(last <= length)
    for place = size + 1, last do
      out[place] = out[place - distance]
    end
    size = last
  end
end

-- One Zstandard frame without a dictionary, as RFC 8878 describes it. Its parts are inside it, so that a script which
-- never meets one does not build them.
---@type fun(input: integer[], length: integer): integer[]
function expand_zstd(input, length)
  local floor, powers, out, size, at = math.floor, {}, {}, 0, 5
  for exponent = 0, 40 do
    powers[exponent] = 2 ^ exponent
  end
  local function top_bit(number)
    return select(2, math.frexp(number)) - 1
  end
  -- Counted in bits from the start of the input, the lowest first.
  local function bits_at(position, count)
    local skipped = position % 8
    local first, word = (position - skipped) / 8, 0
    for byte = floor((skipped + count + 7) / 8), 1, -1 do
      word = word * 256 + (input[first + byte] or 0)
    end
    return floor(word / powers[skipped]) % powers[count]
  end
  local function take(bytes)
    at = at + bytes
    return bits_at((at - bytes - 1) * 8, bytes * 8)
  end

  -- A stream is read from its last set bit backwards, and goes on in zeros before its start.
  local cursor, bottom
  local function open_stream(first, last)
    cursor, bottom = (last - 1) * 8 + top_bit(input[last]), (first - 1) * 8
  end
  local function pull(count)
    cursor = cursor - count
    if cursor >= bottom then
      return bits_at(cursor, count)
    end
    return cursor + count > bottom and bits_at(bottom, cursor + count - bottom) * powers[bottom - cursor] or 0
  end

  -- From each symbol's share of the states, to each state's symbol, bits to read, and next state before those bits.
  local function state_table(shares, log)
    local states, symbols, widths, bases, turns = powers[log], {}, {}, {}, {}
    local highest, place = states - 1, 0
    for symbol, share in ipairs(shares) do
      turns[symbol - 1] = math.abs(share)
      if share < 0 then
        symbols[highest], highest = symbol - 1, highest - 1
      end
    end
    for symbol, share in ipairs(shares) do
      for _ = 1, share do
        symbols[place] = symbol - 1
        repeat
          place = (place + states / 2 + states / 8 + 3) % states
        until place <= highest
      end
    end
    for state = 0, states - 1 do
      local turn = turns[symbols[state]]
      turns[symbols[state]], widths[state] = turn + 1, log - top_bit(turn)
      bases[state] = turn * powers[widths[state]] - states
    end
    return { log = log, symbols = symbols, widths = widths, bases = bases }
  end
  local function read_state_table()
    local position, shares = (at - 1) * 8 + 4, {}
    local log = bits_at(position - 4, 4) + 5
    local left = powers[log]
    while left > 0 do
      local width = top_bit(left + 1) + 1
      local spare, number = powers[width] - 2 - left, bits_at(position, width)
      if number % powers[width - 1] < spare then
        number, width = number % powers[width - 1], width - 1
      elseif number >= powers[width - 1] then
        number = number - spare
      end
      shares[#shares + 1], position, left = number - 1, position + width, left - math.abs(number - 1)
      local zeros = number == 1 and 3
      while zeros == 3 do
        zeros, position = bits_at(position, 2), position + 2
        for _ = 1, zeros do
          shares[#shares + 1] = 0
        end
      end
      assert(log <= 9 and left >= 0 and #shares <= 256)
    end
    at = floor((position + 7) / 8) + 1
    return state_table(shares, log)
  end
  local function advance(machine, state)
    return machine.bases[state] + pull(machine.widths[state])
  end

  local function read_weights()
    local head, weights = take(1), {}
    if head >= 128 then
      for index = 0, head - 128 do
        weights[index + 1] = bits_at((at - 1) * 8 + (index - index % 2 * 2 + 1) * 4, 4)
      end
      at = at + floor((head - 126) / 2)
      return weights
    end
    local last, machine = at + head - 1, read_state_table()
    open_stream(at, last)
    local state, other = pull(machine.log), pull(machine.log)
    repeat
      weights[#weights + 1] = machine.symbols[state]
      state, other = other, advance(machine, state)
    until cursor < bottom or #weights > 255
    weights[#weights + 1], at = machine.symbols[state], last + 1
    return weights
  end
  -- The last symbol's weight is what the others leave of a power of two.
  local function read_huffman_table()
    local weights, sum, symbols, widths, code = read_weights(), 0, {}, {}, 0
    for _, weight in ipairs(weights) do
      sum = sum + floor(powers[weight] / 2)
    end
    local log = top_bit(sum) + 1
    weights[#weights + 1] = top_bit(powers[log] - sum) + 1
    assert(log <= 12)
    for rank = 1, log do
      for symbol, weight in ipairs(weights) do
        for _ = 1, weight == rank and powers[rank - 1] or 0 do
          symbols[code], widths[code], code = symbol - 1, log + 1 - rank, code + 1
        end
      end
    end
    return { log = log, symbols = symbols, widths = widths }
  end

  local huffman
  local function read_literals()
    local kind, form, position, literals = input[at] % 4, floor(input[at] / 4) % 4, (at - 1) * 8 + 4, {}
    if kind < 2 then
      local count = form % 2 == 0 and floor(input[at] / 8) or bits_at(position, form * 4 + 8)
      at = at + (form % 2 == 0 and 1 or (form + 3) / 2)
      for index = 1, count do
        literals[index] = input[kind == 0 and at + index - 1 or at]
      end
      at = at + (kind == 0 and count or 1)
      return literals
    end
    local width, streams = math.max(form, 1) * 4 + 6, form == 0 and 1 or 4
    local count = bits_at(position, width)
    at = at + (width + 2) / 4
    local stop = at + bits_at(position + width, width)
    huffman = kind == 2 and read_huffman_table() or huffman
    local sizes, share = streams == 4 and { take(2), take(2), take(2) } or {}, math.ceil(count / streams)
    for stream = 1, streams do
      local after = sizes[stream] and at + sizes[stream] or stop
      open_stream(at, after - 1)
      for index = (stream - 1) * share + 1, math.min(stream * share, count) do
        local code = pull(huffman.log)
        literals[index], cursor = huffman.symbols[code], cursor + huffman.log - huffman.widths[code]
      end
      at = after
    end
    return literals
  end

  -- For literals' lengths, offsets and matches' lengths: the default shares, and each code's extra bits and base.
  local function digits(text, less)
    local numbers = {}
    for digit in text:gmatch('.') do
      numbers[#numbers + 1] = tonumber(digit, 36) - less
    end
    return numbers
  end
  local function codes(extras, least)
    local widths, bases = digits(extras, 0), {}
    for code, width in ipairs(widths) do
      bases[code], least = least, least + powers[width]
    end
    return widths, bases
  end
  local defaults = { { '543333333333322233333333343222220000', 6 }, { '22222233322222222222222200000', 5 },
    { '25433333322222222222222222222222222222222222220000000', 6 } }
  local run_widths, run_bases = codes('000000000000000011112233467' .. '89abcdefg', 0)
  local match_widths, match_bases = codes('000000000000000000000000000000001111223344578' .. '9abcdefg', 3)

  local machines, recent = {}, { 1, 4, 8 }
  local function read_machines()
    local modes = take(1)
    for kind, default in ipairs(defaults) do
      local mode = floor(modes / powers[8 - 2 * kind]) % 4
      machines[kind] = mode == 0 and state_table(digits(default[1], 1), default[2])
        or mode == 1 and { log = 0, symbols = { [0] = take(1) }, widths = { [0] = 0 }, bases = { [0] = 0 } }
        or mode == 2 and read_state_table() or machines[kind]
    end
    return unpack(machines)
  end
  -- The numbers up to 3 stand for recent distances.
  local function distance_of(number, run)
    local rank = number > 3 and 5 or number + (run == 0 and 1 or 0)
    local distance = rank == 5 and number - 3 or rank == 4 and recent[1] - 1 or recent[rank]
    if rank > 1 then
      recent[1], recent[2], recent[3] = distance, recent[1], recent[rank == 2 and 3 or 2]
    end
    return distance
  end
  local function copy(from, first, count)
    assert(size + count <= length)
    for offset = 1, count do
      out[size + offset] = from[first + offset - 1]
    end
    size = size + count
  end
  local function read_block(last)
    local literals, used, count = read_literals(), 0, take(1)
    count = count == 255 and take(2) + 32512 or count >= 128 and (count - 128) * 256 + take(1) or count
    if count > 0 then
      local runs, offsets, matches = read_machines()
      open_stream(at, last)
      local run_state, offset_state, match_state = pull(runs.log), pull(offsets.log), pull(matches.log)
      for _ = 1, count do
        local width, match_code, run_code = offsets.symbols[offset_state], matches.symbols[match_state], runs.symbols[run_state]
        local number = powers[width] + pull(width)
        local match = match_bases[match_code + 1] + pull(match_widths[match_code + 1])
        local run = run_bases[run_code + 1] + pull(run_widths[run_code + 1])
        copy(literals, used + 1, run)
        copy(out, size + 1 - distance_of(number, run), match)
        used, run_state = used + run, advance(runs, run_state)
        match_state = advance(matches, match_state)
        offset_state = advance(offsets, offset_state)
      end
    end
    copy(literals, used + 1, #literals - used)
  end

  local descriptor = take(1)
  local is_single, size_field = floor(descriptor / 32) % 2, floor(descriptor / 64)
  at = at + 1 - is_single + (size_field > 0 and powers[size_field] or is_single)
  repeat
    assert(input[at])
    local head = take(3)
    local kind, count = floor(head / 2) % 4, floor(head / 8)
    local after = at + (kind == 1 and 1 or count)
    if kind == 2 then
      read_block(after - 1)
    elseif kind == 1 then
      copy(input, at, 1)
      copy(out, size, count - 1)
    else
      copy(input, at, count)
    end
    at = after
  until head % 2 == 1
  return out
end

-- `codec` is as in format/codec.rs.
---@type fun(codec: integer, packed: string, length: integer): string
function expand(codec, packed, length)
  local done, plain = pcall(function()
    local input, pieces = {}, {}
    for at = 1, #packed do
      input[at] = packed:byte(at)
    end
    local out = (codec == 1 and expand_lz4 or expand_zstd)(input, length)
    for first = 1, length, BATCH do
      pieces[#pieces + 1] = string.char(unpack(out, first, math.min(first + BATCH - 1, length)))
    end
    return table.concat(pieces)
  end)
  return done and plain or error('ERR morsel: this value is damaged: a chunk cannot be expanded', 0)
end
