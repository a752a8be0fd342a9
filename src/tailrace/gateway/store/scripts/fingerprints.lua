-- The fingerprints of recent requests (see cache/history.py). Every key here expires.
--   fingerprint:NAME       an entry
--   fingerprint-key:KEY    the name of the latest entry that was kept under that key
--   fingerprints           a sorted set of the names, scored by the time when each was kept
--   fingerprints-about     a hash of each name's size and keys, and under `size`, the sum of the sizes
local names, about = key('fingerprints'), key('fingerprints-about')
local MOST_DROPPED_AT_ONCE = 100

local function drop(name)
  call('ZREM', names, name)
  call('DEL', key('fingerprint', name))
  local size, keys = string.match(call('HGET', about, name) or '', '(%d+) (.*)')
  if size then
    call('HDEL', about, name)
    call('HINCRBY', about, 'size', '-' .. size)
    for one in string.gmatch(keys, '%S+') do
      if call('GET', key('fingerprint-key', one)) == name then
        call('DEL', key('fingerprint-key', one))
      end
    end
  end
end

function api.find(...)
  for _, one in ipairs({...}) do
    local name = call('GET', key('fingerprint-key', one))
    local entry = name and call('GET', key('fingerprint', name))
    if entry then
      return {one, entry}
    end
  end
end

function api.keep(entry, size, max_size, seconds, ...)
  local keys = {...}
  local name = keys[1]
  drop(name)
  call('SET', key('fingerprint', name), entry, 'EX', seconds)
  for _, one in ipairs(keys) do
    call('SET', key('fingerprint-key', one), name, 'EX', seconds)
  end
  call('ZADD', names, now(), name)
  call('HSET', about, name, size .. ' ' .. table.concat(keys, ' '))
  call('HINCRBY', about, 'size', size)
  call('EXPIRE', names, seconds)
  call('EXPIRE', about, seconds)
  for _ = 1, MOST_DROPPED_AT_ONCE do
    local oldest, kept_at = unpack(call('ZRANGE', names, 0, 0, 'WITHSCORES'))
    if not oldest or (kept_at + seconds > now() and tonumber(call('HGET', about, 'size')) <= tonumber(max_size)) then
      break
    end
    drop(oldest)
  end
end
