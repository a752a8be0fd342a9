-- Resumable streams (see streams/backend.py, and streams/valkey_backend.py for the calls). The keys are:
-- stream:ID           a hash of the fields in `row`, of which `claim` is the StreamIdentity as JSON. `followers` lists
--                     the nodes to notify of new events, which the producer does if `notifying` is its epoch
-- events:ID           a stream with one entry for each batch, under the id of the batch's last event
-- request:ID          the request, with which another node can finish the stream; deleted when the stream ends
-- idempotency:DIGEST  the id of the stream that has this idempotency key
-- running:NODE        the ids of the streams that the node produces, and `producers` the nodes that have such a set
-- cancels             the ids of running streams that are to stop
-- ended               the ended streams whose events are still kept, scored by their end, and `ended_size` their bytes
-- ended_of_seats      the same streams with their seats, and `seat_sizes` a hash of each seat's bytes. These are apart
--                     from `ended`, because a node of an earlier release sweeps that and knows nothing of seats.
-- A notice is a message on the channel notices:NODE, with the ids of the streams that have new events.

-- A sweep deletes expired events. In case no node is running, the keys expire by themselves this much later.
local SPARE_SECONDS = 60
-- The pieces of a request expire by themselves if neither the next piece nor the claim comes in this time.
local SECONDS_FOR_PIECE = 30
local PIECES_LOST = 'ERR the earlier pieces of a request are lost'

local function row(id)
  return call('HMGET', key('stream', id), 'claim', 'epoch', 'last_id', 'size', 'outcome', 'cancelled', 'read_at', 'ended_at', 'deleted_at')
end

local function repeated(digest)
  local id = digest ~= '' and call('GET', key('idempotency', digest))
  return id and call('EXISTS', key('stream', id)) == 1 and row(id)
end

local function run_on(node, lease_seconds, id)
  -- A server that has just restarted may not have received the node's lease again yet.
  call('ZADD', key('nodes'), 'NX', now() + lease_seconds, node)
  call('HSET', key('stream', id), 'node', node)
  call('SADD', key('running', node), id)
  call('SADD', key('producers'), node)
end

local function stop_running(node, id)
  call('SREM', key('running', node), id)
  call('SREM', key('cancels'), id)
  call('DEL', key('request', id))
end

local function finish(id, outcome, retention, idempotency_lifetime)
  local stream = key('stream', id)
  local node, size, digest, identity = unpack(call('HMGET', stream, 'node', 'size', 'idempotency', 'claim'))
  local seat = identity:match('"seat_id":(%d+)')
  local kept = math.ceil(retention + SPARE_SECONDS)
  stop_running(node, id)
  call('HSET', stream, 'outcome', outcome, 'ended_at', now())
  call('ZADD', key('ended'), now(), id .. ' ' .. size)
  call('INCRBY', key('ended_size'), size)
  call('ZADD', key('ended_of_seats'), now(), id .. ' ' .. size .. ' ' .. seat)
  call('HINCRBY', key('seat_sizes'), seat, size)
  call('EXPIRE', key('events', id), kept)
  call('EXPIRE', stream, math.max(kept, idempotency_lifetime))
  call('EXPIRE', key('idempotency', digest), math.ceil(math.max(retention, idempotency_lifetime)))
end

-- Returns false if Valkey has evicted the earlier events.
local function add_events(id, after_id, last_id, events)
  if after_id == '0' then
    return call('XADD', key('events', id), last_id .. '-0', 'events', events)
  end
  return call('XADD', key('events', id), 'NOMKSTREAM', last_id .. '-0', 'events', events)
end

api.find = row
api.repeated = repeated

local function is_error(reply)
  return type(reply) == 'table' and reply.err
end

-- Pieces may be what has filled the server, so they go as soon as their stream cannot start.
local function drop_pieces(id, reply)
  call('DEL', key('request', id))
  return reply
end

function api.add_piece(id, size, offset, piece)
  local request = key('request', id)
  if offset ~= '0' and call('EXISTS', request) == 0 then
    return redis.error_reply(PIECES_LOST)
  end
  -- A string that grew piece by piece could take twice its size, so its last byte is written first.
  local reply = offset == '0' and redis.pcall('SETRANGE', request, size - 1, '\0')
  reply = is_error(reply) and reply or redis.pcall('SETRANGE', request, offset, piece)
  if is_error(reply) then
    return drop_pieces(id, reply)
  end
  call('EXPIRE', request, SECONDS_FOR_PIECE)
end

-- The request is empty if it came in pieces.
function api.claim(id, identity, digest, node, lease_seconds, may_be_new, request)
  local first = repeated(digest)
  if first or may_be_new ~= '1' then
    return drop_pieces(id, first)
  elseif request == '' and call('EXISTS', key('request', id)) == 0 then
    return redis.error_reply(PIECES_LOST)
  end
  local reply = redis.pcall('HSET', key('stream', id), 'claim', identity, 'idempotency', digest, 'epoch', 0, 'last_id', 0, 'size', 0, 'read_at', now(), 'notifying', 0)
  if is_error(reply) then
    return drop_pieces(id, reply)
  end
  if request == '' then
    call('PERSIST', key('request', id))
  else
    call('SET', key('request', id), request)
  end
  if digest ~= '' then
    call('SET', key('idempotency', digest), id)
  end
  run_on(node, lease_seconds, id)
  return row(id)
end

-- Returns the ids of the streams whose batches were refused.
function api.append(retention, idempotency_lifetime)
  -- A full server lets a script write once it has deleted something, so the requests of ending streams go first.
  for at = FIRST + 2, #ARGV, 6 do
    local id, epoch, _, _, _, outcome = unpack(ARGV, at, at + 5)
    if outcome ~= '' and call('HGET', key('stream', id), 'epoch') == epoch then
      call('DEL', key('request', id))
    end
  end
  local refused, notices = {}, {}
  for at = FIRST + 2, #ARGV, 6 do
    local id, epoch, after_id, last_id, events, outcome = unpack(ARGV, at, at + 5)
    local stream = key('stream', id)
    local stored_epoch, stored_id, node, followers = unpack(call('HMGET', stream, 'epoch', 'last_id', 'node', 'followers'))
    if stored_epoch ~= epoch then
      table.insert(refused, id)
    elseif stored_id == after_id and add_events(id, after_id, last_id, events) then
      call('HSET', stream, 'last_id', last_id)
      call('HINCRBY', stream, 'size', #events)
      for follower in (followers or ''):gmatch('%S+') do
        notices[follower] = notices[follower] or {}
        table.insert(notices[follower], id)
      end
      if outcome ~= '' then
        finish(id, outcome, tonumber(retention), tonumber(idempotency_lifetime))
      end
    elseif tonumber(stored_id) < tonumber(last_id) then
      -- The server has lost events that readers have seen. Their ids must not be given to other events.
      call('DEL', stream, key('events', id), key('idempotency', call('HGET', stream, 'idempotency')))
      stop_running(node, id)
      table.insert(refused, id)
    end
  end
  for follower, ids in pairs(notices) do
    -- The user may not be allowed to publish, and the events must be stored all the same.
    redis.pcall('PUBLISH', key('notices', follower), table.concat(ids, ' '))
  end
  return refused
end

local function add_follower(id, followers, node)
  if followers:find(node, 1, true) then
    return true
  end
  -- A full server refuses this, and the node then polls.
  return type(redis.pcall('HSET', key('stream', id), 'followers', followers .. ' ' .. node)) == 'number'
end

-- Returns whether the node is subscribed, and each stream's state, with whether the node will be notified of the next.
function api.follow(node)
  local is_subscribed, states = (redis.pcall('PUBSUB', 'NUMSUB', key('notices', node))[2] or 0) > 0, {}
  for at = FIRST + 1, #ARGV do
    local epoch, last_id, outcome, read_at, notifying, followers =
      unpack(call('HMGET', key('stream', ARGV[at]), 'epoch', 'last_id', 'outcome', 'read_at', 'notifying', 'followers'))
    local is_notified = is_subscribed and epoch and notifying == epoch and add_follower(ARGV[at], followers or '', node)
    table.insert(states, {epoch, last_id, outcome, read_at, is_notified})
  end
  return {is_subscribed, states}
end

function api.states()
  local states = {}
  for at = FIRST, #ARGV do
    table.insert(states, call('HMGET', key('stream', ARGV[at]), 'epoch', 'last_id', 'outcome', 'read_at'))
  end
  return states
end

function api.read(page_size)
  local pages = {}
  for at = FIRST + 1, #ARGV, 3 do
    local id, last_id, up_to_id = unpack(ARGV, at, at + 2)
    local page, size = {}, 0
    repeat
      local entries = call('XRANGE', key('events', id), '(' .. last_id .. '-0', up_to_id .. '-0', 'COUNT', 4)
      for _, entry in ipairs(entries) do
        last_id, size = entry[1]:match('%d+'), size + #entry[2][2]
        table.insert(page, entry[2][2])
        if size >= tonumber(page_size) then break end
      end
    until #entries == 0 or last_id == up_to_id or size >= tonumber(page_size)
    table.insert(pages, {last_id, table.concat(page)})
  end
  return pages
end

function api.mark_read()
  for at = FIRST, #ARGV do
    if call('EXISTS', key('stream', ARGV[at])) == 1 then
      call('HSET', key('stream', ARGV[at]), 'read_at', now())
    end
  end
end

function api.cancel(id)
  local node, outcome = unpack(call('HMGET', key('stream', id), 'node', 'outcome'))
  if node and not outcome then
    call('HSET', key('stream', id), 'cancelled', 1)
    call('SADD', key('cancels'), id)
  end
end

function api.cancelled()
  return call('SMEMBERS', key('cancels'))
end

function api.producers()
  for _, node in ipairs(call('SMEMBERS', key('producers'))) do
    if call('EXISTS', key('running', node)) == 0 then
      call('SREM', key('producers'), node)
    end
  end
  return call('SMEMBERS', key('producers'))
end

function api.running_on(node)
  return call('SMEMBERS', key('running', node))
end

function api.take(id, from, to, lease_seconds)
  if call('SREM', key('running', from), id) == 0 then
    return false
  end
  if call('EXISTS', key('stream', id)) == 0 then
    -- The server has evicted the stream. Its other keys would never expire, since it will never end.
    stop_running(from, id)
    call('DEL', key('events', id))
    return false
  end
  run_on(to, lease_seconds, id)
  call('HSET', key('stream', id), 'notifying', call('HINCRBY', key('stream', id), 'epoch', 1))
  return {row(id), call('GET', key('request', id))}
end

local function sweep_seats(ended_by, at_once)
  local expired = call('ZRANGEBYSCORE', key('ended_of_seats'), '-inf', ended_by, 'LIMIT', 0, at_once)
  for _, member in ipairs(expired) do
    local size, seat = member:match('%S+ (%d+) (%d+)')
    call('ZREM', key('ended_of_seats'), member)
    if call('HINCRBY', key('seat_sizes'), seat, 0 - size) <= 0 then
      call('HDEL', key('seat_sizes'), seat)
    end
  end
  return #expired
end

-- Returns whether more streams have expired, and the size of the ended streams that are left, in all and by seat.
function api.sweep(retention, at_once)
  local expired = call('ZRANGEBYSCORE', key('ended'), '-inf', now() - retention, 'LIMIT', 0, at_once)
  for _, member in ipairs(expired) do
    local id, size = member:match('(%S+) (%d+)')
    call('DEL', key('events', id))
    call('ZREM', key('ended'), member)
    call('DECRBY', key('ended_size'), size)
    local identity = call('HGET', key('stream', id), 'claim')
    if identity then
      identity = identity:gsub('"body_digest":"[^"]*"', '"body_digest":null')
      call('HSET', key('stream', id), 'claim', identity, 'deleted_at', now())
    end
  end
  local more = math.max(#expired, sweep_seats(now() - retention, at_once)) == tonumber(at_once)
  return {more and 1 or 0, call('GET', key('ended_size')) or 0, call('HGETALL', key('seat_sizes'))}
end
