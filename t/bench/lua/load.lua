-- wrk script. Arguments: a mode, a file of session ids, and the mode's own.
--   open  COUNT        opens that many sessions and writes their ids to the file
--   call  BYTES PAUSE  calls a tool in a random session, PAUSE ms apart
--   users              the same, where each line of the file also has its user's token
--   whole              initialize, initialized, 10 calls and DELETE, over and over
--   sessionless        calls a tool under revision 2026-07-28, in one of 10,000 conversations
--   ping               a GET every millisecond
-- It ends with one line of JSON.

local INITIALIZE = '{"method":"initialize","params":{"protocolVersion":"2025-06-18",'
  .. '"capabilities":{},"clientInfo":{"name":"bench","version":"1.0.0"}},"jsonrpc":"2.0","id":0}'
local INITIALIZED = '{"method":"notifications/initialized","jsonrpc":"2.0"}'
local CALL = '{"method":"tools/call","params":{"name":"echo","arguments":{"text":"%s"}},'
  .. '"jsonrpc":"2.0","id":100}'

-- LuaJIT hashes a string by its last bytes and a few others. Were those the same in all
-- requests, wrk would spend its time comparing them, and more so for longer session ids.
local number = 0

local function numbered(body)
  if not string.find(body, '100}$') then
    return function(before, middle)
      return before .. middle .. '\r\n\r\n' .. body
    end
  end
  local after = '\r\n\r\n' .. string.sub(body, 1, -5)
  return function(before, middle)
    number = (number + 1) % 900
    return before .. middle .. after .. (100 + number) .. '}'
  end
end

-- TOKEN, in the environment, is the length of a bearer token to send.
local length = tonumber(os.getenv('TOKEN')) or 0
local authorization = length > 0
  and 'Authorization: Bearer ' .. string.rep('t', length) .. '\r\n' or ''

local function head(method, body)
  return method .. ' /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: bench\r\n'
    .. 'Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n'
    .. authorization .. 'Content-Length: ' .. #body .. '\r\n'
end

-- A function from a session id to a request.
local function message(method, body)
  local before = head(method, body) .. 'MCP-Protocol-Version: 2025-06-18\r\nMcp-Session-Id: '
  local join = numbered(body)
  return function(id)
    return join(before, id)
  end
end

local opening = head('POST', INITIALIZE) .. '\r\n' .. INITIALIZE
local modes = {}

local function issued(headers)
  return headers['Mcp-Session-Id'] or headers['mcp-session-id']
end

function modes.open(file, count)
  local out, left = assert(io.open(file, 'w')), tonumber(count)
  request = function()
    return opening
  end
  response = function(_, headers)
    if left > 0 then
      out:write(assert(issued(headers), 'an initialize failed'), '\n')
      left = left - 1
    elseif left == 0 then
      out:close()
      os.exit(0)
    end
  end
end

function modes.call(file, bytes, pause)
  local ids = assert(io.open(file)):read('*a')
  local width = string.find(ids, '\n', 1, true)
  local count = #ids / width
  local call = message('POST', string.format(CALL, string.rep('x', tonumber(bytes))))
  -- or each round would call the same few of many sessions
  math.randomseed(os.time())
  request = function()
    local at = math.random(0, count - 1) * width
    return call(string.sub(ids, at + 1, at + width - 1))
  end
  response = nil
  if tonumber(pause) > 0 then
    delay = function()
      return math.random(0, 2 * tonumber(pause))
    end
  end
end

function modes.users(file)
  local calls = {}
  for line in io.lines(file) do
    local id, token = string.match(line, '(%S+) (%S+)')
    authorization = 'Authorization: Bearer ' .. token .. '\r\n'
    calls[#calls + 1] = message('POST', string.format(CALL, 'hello'))(id)
  end
  math.randomseed(os.time())
  request = function()
    return calls[math.random(#calls)]
  end
  response = nil
end

-- wrk does not say whose answer it has, so the backend echoes the session.
function modes.whole()
  local steps = { message('POST', INITIALIZED) }
  for i = 2, 11 do
    steps[i] = message('POST', string.format(CALL, 'hello'))
  end
  steps[12] = message('DELETE', '')
  local taken, ready = {}, {}
  request = function()
    local id = table.remove(ready)
    if not id then
      return opening
    end
    taken[id] = (taken[id] or 0) + 1
    local step = steps[taken[id]]
    if taken[id] == #steps then
      taken[id] = nil
    end
    return step(id)
  end
  response = function(_, headers)
    ready[#ready + 1] = issued(headers)
  end
end

function modes.sessionless()
  local body = '{"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"},'
    .. '"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",'
    .. '"io.modelcontextprotocol/clientCapabilities":{}}},"jsonrpc":"2.0","id":100}'
  local join = numbered(body)
  local before = head('POST', body) .. 'MCP-Protocol-Version: 2026-07-28\r\n'
    .. 'Mcp-Method: tools/call\r\nMcp-Name: echo\r\nX-Conversation: '
  request = function()
    return join(before, math.random(10000))
  end
  response = nil
end

function modes.ping()
  response = nil
  delay = function()
    return 1
  end
end

function init(args)
  modes[args[1]](unpack(args, 2))
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests":%d,"errors":%d,"p99":%d,"max":%d}', summary.requests,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(99), latency.max))
end
