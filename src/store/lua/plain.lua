-- Most keys are plain, and building a handler costs Redis several times what the command does. So these come first.

-- Whether no declared key can hold a manifest, nor pass the chunk size by growing `growth` bytes.
---@type fun(growth: integer?): boolean
function all_plain(growth)
  for _, key in ipairs(KEYS) do
    local length = redis.pcall('strlen', key)
    if type(length) == 'table' then
      if not length.err:find('^WRONGTYPE') then
        return false
      end
    elseif length == 56 or growth and length + growth > struct.unpack('>I4', context) then
      return false
    end
  end
  return KEYS[1] ~= nil
end
