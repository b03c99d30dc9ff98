"""A stdio MCP server whose tools make it do what a test needs: `puppet.py legacy|modern [QUIRK]...`.

It is strict. As a legacy server it refuses a call before `initialize`, and a second `initialize`.
"""

import base64
import itertools
import json
import os
import queue
import random
import sys
import threading
import time

ERA, QUIRKS = sys.argv[1], sys.argv[2:]
# The quirks that are written as NAME=FILE, and hold while that file exists.
SWITCHES = {name: file for name, _, file in (it.partition("=") for it in QUIRKS) if os.path.exists(file)}
if "old-if" in SWITCHES:
    ERA, QUIRKS = "legacy", ["exit-on-probe"]
META = "io.modelcontextprotocol/"
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
    "completions": {},
}
INFO = {"name": "puppet", "version": "1"}
NAMES = [
    "echo",
    "seen",
    "hold",
    "release",
    "say",
    "ask",
    "crash",
    "big",
    "fail",
    "add",
    "touch",
    "files/read",
]
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
region = {"region": {"type": "string", "x-mcp-header": "Region"}}
tools.append({"name": "routed", "inputSchema": {"type": "object", "properties": region}})
seen, gates, answers, watched, listens = [], {}, {}, set(), {}
ids, output, initialized = itertools.count(), threading.Lock(), False


class Failure(Exception):
    pass


def write(line):
    with output:
        sys.stdout.write(line + "\n")
        sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}))


def write_big(id, size):
    """The same as `big`, for a legacy server, with next to no work."""
    piece = "x" * (64 << 10)
    with output:
        sys.stdout.write(
            f'{{"jsonrpc":"2.0","id":{json.dumps(id)},"result":{{"content":[{{"type":"text","text":"'
        )
        sys.stdout.writelines([piece] * (size // len(piece)))
        print('"}]}}', flush=True)


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def announce(method, wanted, **params):
    """Sends a change to those who have asked for it, in this era's way."""
    if ERA == "legacy" and params.get("uri") in {None, *watched}:
        send(method=method, params=params)
    for id, selection in list(listens.items()):
        if wanted(selection):
            send(method=method, params={**params, "_meta": {META + "subscriptionId": id}})


def ask(params, request):
    if ERA == "modern":
        if params.get("requestState") == "asked":
            return text({"result": params["inputResponses"]["question"]})
        return {
            "resultType": "input_required",
            "inputRequests": {"question": request},
            "requestState": "asked",
        }
    id = next(ids)
    answer = answers[id] = queue.Queue()
    send(id=id, **request)
    return text(answer.get())


def call(params):
    arguments, token = params.get("arguments", {}), params.get("_meta", {}).get("progressToken")
    match params["name"]:
        case "echo" | "files/read" | "routed":
            return text(arguments)
        case "seen":
            return text({"pid": os.getpid(), "messages": list(seen)})
        case "hold":
            for step in range(arguments.get("steps", 0)):
                progress = {"progressToken": token, "progress": step, "message": arguments["gate"]}
                send(method="notifications/progress", params=progress)
                time.sleep(arguments.get("pause", 0))
            gates.setdefault(arguments["gate"], threading.Event()).wait(arguments.get("seconds"))
            return text(arguments["gate"])
        case "block":
            send(method="notifications/progress", params={"progressToken": token, "progress": 0})
            time.sleep(arguments["seconds"])
        case "release":
            for gate in arguments["gates"]:
                gates.setdefault(gate, threading.Event()).set()
        case "say":
            for _ in range(arguments.get("times", 1)):
                write(arguments["line"])
            return arguments.get("result", text(None))
        case "ask":
            return ask(params, arguments)
        case "crash":
            print("the disk is on fire", file=sys.stderr, flush=True)
            os._exit(3)
        case "big" if arguments.get("noise"):
            noise = base64.b64encode(random.Random(0).randbytes(arguments["size"])).decode()
            return {"content": [{"type": "text", "text": noise}]}
        case "big" if arguments.get("invalid"):
            return {"content": [{"type": "text", "text": "x" * arguments["size"]}], "mean": float("nan")}
        case "big":
            return {"content": [{"type": "text", "text": "x" * arguments["size"]}]}
        case "close_output":
            os.close(1)
            threading.Event().wait()
        case "variable":
            return text(os.environ.get(arguments["name"]))
        case "fail":
            raise Failure(arguments)
        case "add":
            tools.append({"name": arguments["name"], "inputSchema": {"type": "object"}})
            announce("notifications/tools/list_changed", lambda wants: wants.get("toolsListChanged"))
        case "touch":
            uri = arguments["uri"]
            wanted = lambda wants: uri in wants.get("resourceSubscriptions", [])  # noqa: E731
            announce("notifications/resources/updated", wanted, uri=uri)
        case _:
            raise Failure({"code": -32602, "message": "no such tool"})
    return text(None)


def answer(id, method, params, line):
    own = f"puppet://{os.getpid()}"
    match method:
        case "tools/list":
            start = int(params.get("cursor", 0))
            more = start + 5 < len(tools)
            last = {"nextCursor": str(start)} if "endless-pages" in QUIRKS else {}
            return {"tools": tools[start : start + 5], **({"nextCursor": str(start + 5)} if more else last)}
        case "tools/call" if params["name"] == "big" and "cheap-big" in QUIRKS:
            return write_big(id, params["arguments"]["size"])
        case "tools/call":
            return call(params)
        case "prompts/list":
            if "slow-lists" in QUIRKS:
                gates.setdefault("lists", threading.Event()).wait()
            return {"prompts": [{"name": "greet.kindly"}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": text(params["name"])["content"][0]}]}
        case "resources/list" if "fixed-uri" in QUIRKS:
            return {"resources": [{"name": "r", "uri": "puppet://fixed"}]}
        case "resources/list":
            return {"resources": [{"name": "r", "uri": uri} for uri in [f"{own}/own", "puppet://shared"]]}
        case "resources/templates/list":
            return {"resourceTemplates": [{"name": "t", "uriTemplate": own + "/rows/{row}"}]}
        case "resources/read" if params["uri"].startswith((own, "puppet://shared")):
            return {"contents": [{"uri": params["uri"], "text": own}]}
        case "resources/read":
            raise Failure({"code": -32002 if ERA == "legacy" else -32602, "message": "not here"})
        case "completion/complete":
            return {"completion": {"values": [json.dumps(params["ref"])]}}
        case "resources/subscribe" if ERA == "legacy":
            watched.add(params["uri"])
        case "resources/unsubscribe" if ERA == "legacy":
            watched.discard(params["uri"])
        case "logging/setLevel" | "ping" if ERA == "legacy":
            pass
        case "subscriptions/listen" if ERA == "modern":
            listens[id] = params["notifications"]
            accepted = {"notifications": listens[id], "_meta": {META + "subscriptionId": id}}
            return send(method="notifications/subscriptions/acknowledged", params=accepted)
        case "puppet/mirror":
            return write(f'{{"jsonrpc":"2.0","id":{json.dumps(id)},"result":{{"request":{line.strip()}}}}}')
        case _:
            raise Failure({"code": -32601, "message": "no such method"})
    return {}


def open_or_check(method, params):
    """The result, if this is the request that opens the server."""
    global initialized
    if ERA == "modern":
        if params.get("_meta", {}).get(META + "protocolVersion") != "2026-07-28":
            raise Failure({"code": -32022, "message": "modern only", "data": {"supported": ["2026-07-28"]}})
        if method == "server/discover":
            meta = {META + "serverInfo": INFO}
            return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, "_meta": meta}
    elif method == "initialize" and not initialized:
        initialized = True
        return {"protocolVersion": "2025-06-18", "capabilities": CAPABILITIES, "serverInfo": INFO}
    elif method == "initialize" or not initialized:
        raise Failure({"code": -32600, "message": "initialize must come once, and first"})


def serve(id, work):
    try:
        if (result := work()) is not None:
            send(id=id, result={"resultType": "complete", **result} if ERA == "modern" else result)
    except Failure as failure:
        send(id=id, error=failure.args[0])


def take(line):
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    seen.append(message if len(line) < 10_000 else {"method": method})
    if method == "server/discover" and "exit-on-probe" in QUIRKS:
        os._exit(1)
    if method is None:
        answers.pop(id).put(message)
    elif method == "notifications/cancelled":
        listens.pop(params["requestId"], None)
    elif id is not None and not (method == "server/discover" and "ignore-probe" in QUIRKS):
        waits = method == "prompts/list" or params.get("name") in ("hold", "ask")
        request = (id, lambda: open_or_check(method, params) or answer(id, method, params, line))
        threading.Thread(target=serve, args=request, daemon=True).start() if waits else serve(*request)


if __name__ == "__main__":
    if "die-if" in SWITCHES:
        with open(SWITCHES["die-if"], "a") as starts:
            print(time.time(), file=starts)
        sys.exit(1)
    if "slow-start" in QUIRKS:
        time.sleep(4)
    if "very-slow-start" in QUIRKS:
        time.sleep(14)
    for line in sys.stdin:
        take(line)
