"""A stdio MCP server that writes down every call that it runs: `witness.py NAME LEDGER`.

Its tool returns its arguments after `delay` seconds. It has a child that only a keeper would find.
"""

import json
import os
import subprocess
import sys
import threading

NAME, LEDGER = sys.argv[1], os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND)
output, initialized = threading.Lock(), False


def note(*words):
    os.write(LEDGER, " ".join([NAME, *words]).encode() + b"\n")


def send(id, **outcome):
    with output:
        print(json.dumps({"jsonrpc": "2.0", "id": id, **outcome}), flush=True)


subprocess.Popen(
    ["sleep", "100000"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True
)
for line in filter(bytes.strip, sys.stdin.buffer):
    try:
        message = json.loads(line)
    except ValueError:
        note("torn")
        continue
    id, params = message.get("id"), message.get("params", {})
    match message.get("method"):
        case "initialize":
            if initialized:
                note("initialized-twice")
            initialized, info = True, {"name": NAME, "version": "1"}
            send(
                id,
                result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info},
            )
        case "tools/list":
            send(id, result={"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]})
        case "tools/call":
            arguments = params["arguments"]
            note("ran" if initialized else "uninitialized", arguments["call"])
            result = {"content": [{"type": "text", "text": json.dumps({**arguments, "server": NAME})}]}
            threading.Timer(arguments["delay"], send, [id], {"result": result}).start()
        case _ if id is not None:
            send(id, error={"code": -32601, "message": "no such method"})
