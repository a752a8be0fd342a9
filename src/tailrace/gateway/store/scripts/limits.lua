-- The accounts' limits across nodes (see accounts/limits/cluster.py). The keys are:
-- load:ACCOUNT          a hash with each busy node's load, as "running held recent frees_at refills_at". The last is
--                       left out if there is no recent request, and by nodes of the first release. While requests
--                       wait, ";paused waiting first_ticket" follows, which those nodes pass over
-- spent:ACCOUNT:PERIOD  what has been spent, which the ledger knows only a moment later
-- batches:ACCOUNT       what batches hold, from when that changes until every node has read it from the database
-- Money is in billionths of a dollar.

-- A spending counter that is left alone expires and starts again from the ledger's figure, so an error does not last.
local SPENT_SECONDS, LOAD_SECONDS, BATCHES_SECONDS = 600, 3600, 3
local NO_LOAD = '0 0 0 0'

local function digits(number)
  return string.format('%.0f', number)
end

local function add_load(sums, load)
  local running, held, recent, frees_at, refills_at = load:match('(%d+) (%d+) (%d+) (%d+) ?(%d*)')
  sums.refills_at = math.max(sums.refills_at, tonumber(refills_at) or tonumber(frees_at))
  sums.running, sums.held, sums.recent = sums.running + running, sums.held + held, sums.recent + recent
  if recent ~= '0' and (sums.frees_at == 0 or tonumber(frees_at) < sums.frees_at) then
    sums.frees_at = tonumber(frees_at)
  end
  local paused, waiting, ticket = load:match(';(%d+) (%d+) (%d*)')
  if paused then
    sums.paused, sums.waiting = sums.paused + paused, sums.waiting + waiting
    if ticket ~= '' and (sums.ticket == '' or ticket < sums.ticket) then
      sums.ticket = ticket
    end
  end
end

local function load_of_other_nodes(id, own_node)
  local sums = {running = 0, held = 0, recent = 0, frees_at = 0, refills_at = 0, paused = 0, waiting = 0, ticket = ''}
  local loads = call('HGETALL', key('load', id))
  for at = 1, #loads, 2 do
    if loads[at] ~= own_node then
      if call('ZSCORE', key('nodes'), loads[at]) then
        add_load(sums, loads[at + 1])
      else
        call('HDEL', key('load', id), loads[at])
      end
    end
  end
  return sums
end

local function add_spending(account)
  if not account.period then
    return 0
  end
  local counter = key('spent', account.id, account.period)
  local stored = tonumber(call('GET', counter))
  local sum = math.max((stored or account.in_ledger) + account.settled, account.in_ledger)
  -- If it expired while requests end, it would start again without the last of them.
  if account.settled > 0 or not stored then
    call('SET', counter, digits(sum), 'EX', SPENT_SECONDS)
  elseif sum > stored then
    call('SET', counter, digits(sum), 'KEEPTTL')
  end
  return sum
end

local function held_by_batches(account)
  if account.new_batches then
    call('SET', key('batches', account.id), digits(account.new_batches), 'EX', BATCHES_SECONDS)
  end
  return account.period and tonumber(call('GET', key('batches', account.id))) or 0
end

local function fits(account, others)
  local unknown_batches = math.max(others.batches - (account.batches or 0), 0)
  return others.running <= (account.slots or math.huge)
    and others.recent <= (account.requests or math.huge)
    and others.held + others.spent + unknown_batches <= (account.dollars or math.huge)
end

local function store_load(account, node)
  if account.load == NO_LOAD then
    call('HDEL', key('load', account.id), node)
  elseif account.load then
    call('HSET', key('load', account.id), node, account.load)
    call('EXPIRE', key('load', account.id), LOAD_SECONDS)
  end
end

-- `requests` has the ids of the accounts of each request that the node has just admitted. A request stands only if the
-- other nodes fit in the room that each of those leaves them. An account's load is stored unless all of its requests
-- fall. Returns, for each account, whether it was stored and the other nodes' load.
function api.share(node, accounts, requests)
  accounts = cjson.decode(accounts)
  local others, stands, answers = {}, {}, {}
  for _, account in ipairs(accounts) do
    local sums = load_of_other_nodes(account.id, node)
    sums.spent, sums.batches = add_spending(account), held_by_batches(account)
    sums.fit = fits(account, sums)
    others[account.id] = sums
  end
  for _, ids in ipairs(cjson.decode(requests)) do
    local all_fit = true
    for _, id in ipairs(ids) do
      all_fit = all_fit and others[id].fit
    end
    for _, id in ipairs(ids) do
      stands[id] = stands[id] or all_fit
    end
  end
  for _, account in ipairs(accounts) do
    local sums, stored = others[account.id], stands[account.id] ~= false
    if stored then
      store_load(account, node)
    end
    table.insert(answers, {
      stored and 1 or 0, sums.running, digits(sums.held), sums.recent, sums.frees_at, sums.refills_at,
      sums.paused, sums.waiting, sums.ticket, digits(sums.batches), digits(sums.spent),
    })
  end
  return answers
end
