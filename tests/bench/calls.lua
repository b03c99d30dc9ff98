-- For wrk: calls the echo tool, and counts only replies that are its result for a call in flight.
-- Arguments: the first id, the tool's name, the size and shape to fill, and a `_meta` member or nothing.
local threads, waiting = {}, {}
local id, format, fill
-- Global, because that is the only way for `done` to read them from a thread.
good, bad = 0, 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  id, fill = tonumber(args[1]), tonumber(args[3])
  local body = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"' .. args[2]
    .. '","arguments":{"text":"call-%d","fill":' .. fill .. ',"shape":"' .. args[4] .. '"}' .. (args[5] or "") .. "}}"
  -- Every id has as many digits as the first, so the headers are the same for all.
  local whole = wrk.format("POST", nil, nil, body:format(id, id))
  format = whole:sub(1, #whole - #body:format(id, id)):gsub("%%", "%%%%") .. body
end

function request()
  id = id + 1
  waiting[id] = true
  return format:format(id, id)
end

function response(status, _, body)
  local ends = #body > 600 and body:sub(1, 300) .. body:sub(-300) or body
  local echoed = tonumber(ends:match('"text": ?"call%-(%d+)'))
  if status == 200 and waiting[echoed] and tonumber(ends:match('"id": ?(%d+)')) == echoed and #body > fill then
    waiting[echoed], good = nil, good + 1
  else
    bad = bad + 1
  end
end

function done(summary, latency)
  local report = '{"good":%d,"bad":%d,"seconds":%f,"median":%f}'
  print(report:format(threads[1]:get("good"), threads[1]:get("bad"), summary.duration / 1e6, latency:percentile(50) / 1e6))
end
