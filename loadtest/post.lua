-- wrk script: post the requests of a file in turn, and print one line of JSON at the end.
-- A request is a line of JSON, or a line such as `12 Header=value` and then a body of that many bytes.
local requests, turn = {}, 0

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for line in file:lines() do
    local headers, body, length = { ["Content-Type"] = "application/json" }, line, line:match("^%d+")
    if length then
      headers, body = {}, file:read(tonumber(length))
      for name, value in line:gmatch("(%S+)=(%S+)") do headers[name] = value end
    end
    requests[#requests + 1] = wrk.format("POST", nil, headers, body)
  end
  file:close()
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"replies": %d, "refused": %d, "lost": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f}',
    summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
