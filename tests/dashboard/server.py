"""A stdio MCP server with hints and a schema for the dashboard to show: `server.py [ARGUMENT]...`.

With the argument `keyed` it exits unless the variable KEY is set, and with `mute` it never answers.
"""

import json
import os
import sys
import threading

SEARCH = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "What to look for"},
        "order": {"enum": ["newest", "oldest"], "default": "newest"},
        "limit": {"type": "integer", "minimum": 1, "default": 10},
        "tags": {"type": "array", "items": {"type": "string"}},
        "exact": {"anyOf": [{"type": "boolean"}, {"type": "null"}], "default": None},
        "range": {"$ref": "#/$defs/Range"},
    },
    "required": ["query"],
    "$defs": {
        "Range": {
            "type": "object",
            "properties": {"start": {"type": "number"}, "end": {"type": "number"}},
            "required": ["start"],
        }
    },
}
ANY, NOTHING = {"type": "object"}, {"type": "object", "properties": {}}
TOOLS = [
    ("search", "Returns its arguments", SEARCH, {"readOnlyHint": True}),
    ("erase", "Counts how often it was called", NOTHING, {"destructiveHint": True}),
    ("report", "Tells how the server was started", NOTHING, {}),
    ("answer", "Returns its arguments as the whole result, with `size` bytes more", ANY, {}),
    ("wait", "Answers once `release` has been called", NOTHING, {}),
    ("files/release", "Ends `wait`", NOTHING, {}),
]
erased, released, output = [], threading.Event(), threading.Lock()


def call(name, arguments):
    value = arguments
    match name:
        case "answer":
            for block in arguments.get("content", []):
                if size := block.pop("size", 0):
                    block["text" if block["type"] == "text" else "data"] = "AAAA" * size
            return arguments
        case "erase":
            erased.append(arguments)
            value = len(erased)
        case "report":
            value = {"args": sys.argv[1:], "key": os.environ.get("KEY")}
        case "wait":
            released.wait()
        case "files/release":
            released.set()
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def answer(id, method, params):
    match method:
        case "initialize":
            info = {"name": "sample", "version": "1"}
            capabilities = {"tools": {"listChanged": True}}
            result = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}
            reply = {"result": result}
        case "tools/list":
            keys = ["name", "description", "inputSchema", "annotations"]
            reply = {"result": {"tools": [dict(zip(keys, tool, strict=True)) for tool in TOOLS]}}
        case "tools/call":
            reply = {"result": call(params["name"], params.get("arguments", {}))}
        case "ping":
            reply = {"result": {}}
        case _:
            reply = {"error": {"code": -32601, "message": "no such method"}}
    with output:
        print(json.dumps({"jsonrpc": "2.0", "id": id, **reply}), flush=True)


if "keyed" in sys.argv and "KEY" not in os.environ:
    sys.exit("KEY is not set")
print("Downloading", file=sys.stderr, flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if "id" in message and "mute" not in sys.argv:
        work = [message["id"], message["method"], message.get("params", {})]
        threading.Thread(target=answer, args=work, daemon=True).start()
