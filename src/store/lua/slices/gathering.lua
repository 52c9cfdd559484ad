-- One script for the same command from several clients; see store/slices/gathering.rs.
--
-- Its arguments are the commands, all of one length, and their number. It answers with the bytes of garbage, and then
-- with each command's reply.

---@class Deferred A command that the quick way could not answer.
---@field args Args
---@field at integer The place of its reply.
---@field until_measured number

---@type fun(quick: function, args: string[]): any[], Deferred[]
function answer_quickly(quick, args)
  local count = tonumber(table.remove(args))
  ---@type any[]
  local replies = { 0 }
  local width, deferred = #args / count, {}
  for number = 1, count do
    local a = { unpack(args, (number - 1) * width + 1, number * width) }
    -- Each command has its own chance of measuring its key.
    until_measured = (until_measured + 5063) % 8192
    local done, reply = pcall(quick, a)
    replies[number + 1] = reply or false
    if not done or reply == nil then
      deferred[#deferred + 1] = { args = a, at = number + 1, until_measured = until_measured }
    end
  end
  save_quick_keys()
  return replies, deferred
end

---@type fun(handler: function, replies: any[], deferred: Deferred[], grows: boolean): any[]
function answer_deferred(handler, replies, deferred, grows)
  local refusal = grows and deferred[2] and refusal_for_memory()
  for _, command in ipairs(deferred) do
    until_measured = command.until_measured
    replies[command.at] = refusal or emulate(handler, command.args) or false
  end
  replies[1] = garbage
  return replies
end
