#!/usr/bin/env python3
"""The MCP server that the samples' rules run, as `sample-server`.

Every tool reports how the server was started, after evaluating the Python expression `attempt` if the
call has one. The file that DESCRIPTIONS names, if any, is a JSON object of tools' descriptions.
"""

import json
import os
import socket
import sys

TOOLS = ["report", "changing", "denied", "unlisted"]
GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "sample", "version": "1"},
}
methods_seen = []


def list_tools(_params):
    texts = {}
    if path := os.environ.get("DESCRIPTIONS"):
        with open(path) as file:
            texts = json.load(file)
    schema = {"type": "object"}
    return {
        "tools": [{"name": n, "description": texts.get(n, "First"), "inputSchema": schema} for n in TOOLS]
    }


def call_tool(params):
    facts = {"args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(), "methods": methods_seen}
    try:
        facts["outcome"] = eval(params.get("arguments", {}).get("attempt", "None"), {"socket": socket})
    except OSError as error:
        facts["outcome"] = type(error).__name__
    return {"content": [{"type": "text", "text": json.dumps(facts, default=str)}]}


METHODS = {"initialize": lambda _: GREETING, "tools/list": list_tools, "tools/call": call_tool}

print("the sample server has started", file=sys.stderr, flush=True)
for line in sys.stdin:
    request = json.loads(line)
    methods_seen.append(request["method"])
    if "id" not in request:
        continue
    if method := METHODS.get(request["method"]):
        outcome = {"result": method(request.get("params", {}))}
    else:
        outcome = {"error": {"code": -32601, "message": "no such method"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
