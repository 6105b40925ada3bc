-- wrk script: post the requests of a file in turn, and print one line at the start and one of JSON at the end.
-- A request is a line of JSON, or a line such as `12 Header=value` and then a body of that many bytes.
-- Each gets the headers that a proxy would add, which differ from one request to the next.
local requests, proxied, turn = {}, {}, 0
local AGENTS = {
  "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36",
  "python-httpx/0.28.1", "okhttp/4.12.0", "Go-http-client/1.1", "curl/8.5.0",
}
local PROXIED_HEADS = 10007

local function hex(digits)
  return (string.rep("x", digits / 4):gsub("x", function() return string.format("%04x", math.random(0, 65535)) end))
end

local function proxy_headers()
  return string.format(
    "X-Request-ID: %s\r\ntraceparent: 00-%s-%s-01\r\nX-Forwarded-For: 198.18.%d.%d\r\nUser-Agent: %s\r\n%s",
    hex(32), hex(32), hex(16), math.random(0, 255), math.random(1, 254), AGENTS[math.random(#AGENTS)],
    math.random(2) == 1 and "Accept-Encoding: gzip, deflate\r\n" or "")
end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for line in file:lines() do
    local headers, body, length = { ["Content-Type"] = "application/json" }, line, line:match("^%d+")
    if length then
      headers, body = {}, file:read(tonumber(length))
      for name, value in line:gmatch("(%S+)=(%S+)") do headers[name] = value end
    end
    local whole = wrk.format("POST", nil, headers, body)
    local _, line_end = whole:find("\r\n", 1, true)
    requests[#requests + 1] = { whole:sub(1, line_end), whole:sub(line_end + 1) }
  end
  file:close()
  for at = 1, PROXIED_HEADS do proxied[at] = proxy_headers() end
  print("ready")
  io.stdout:flush()
end

function request()
  turn = turn + 1
  local parts = requests[turn % #requests + 1]
  return parts[1] .. proxied[turn % PROXIED_HEADS + 1] .. parts[2]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"replies": %d, "refused": %d, "lost": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f}',
    summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
