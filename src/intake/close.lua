-- Closes a batch as its receipt says, unless another node has. Of the items that were dealt with,
-- the refused go to the dead list and the others are dropped. The rest go back to where they were.
local list, state, batch, dead, reasons = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local receipt = cjson.decode(ARGV[1])
if redis.call('HGET', state, 'batch') ~= receipt.batch then return end

-- Redis undoes nothing when a script fails, so a key of the wrong type must fail it now.
for _, key in ipairs({ list, dead, reasons }) do redis.call('LLEN', key) end
local items = redis.call('LRANGE', batch, 0, -1)
redis.call('DEL', batch)
redis.call('HDEL', state, 'batch')
for _, refused in ipairs(receipt.refused) do
  redis.call('LPUSH', dead, items[refused.index + 1])
  redis.call('LPUSH', reasons, refused.reason)
end
for index = #items, receipt.dealt_with + 1, -1 do
  redis.call('RPUSH', list, items[index])
end
