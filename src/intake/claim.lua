-- Gives the list's open batch: the list's id, the batch's id and its items, oldest first.
-- If none is open, it first moves the oldest items to a new one.
local list, state, batch = KEYS[1], KEYS[2], KEYS[3]
local new_id = ARGV[1]
local most_items, most_bytes, item_bytes = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])

-- Redis undoes nothing when a script fails, so a key of the wrong type must fail it now.
redis.call('HLEN', state)
if redis.call('LLEN', batch) == 0 then
  local count, bytes = 0, 0
  while count < most_items and bytes < most_bytes do
    -- A Redis that is out of memory lets a script write only if it begins by removing something.
    local item = redis.call('RPOP', list)
    if not item then break end
    count, bytes = redis.call('RPUSH', batch, item), bytes + #item
  end
  if count == 0 then return false end
  redis.call('HDEL', state, 'batch')
end
if redis.call('HEXISTS', state, 'batch') == 0 then
  redis.call('HSET', state, 'batch', new_id)
  redis.call('HSETNX', state, 'list', new_id)
end

local items = redis.call('LRANGE', batch, 0, -1)
for index, item in ipairs(items) do
  if #item > item_bytes then items[index] = false end
end
return { redis.call('HGET', state, 'list'), redis.call('HGET', state, 'batch'), items }
