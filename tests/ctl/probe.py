"""An MCP server whose one tool tells how it was started, and reads a file if asked.

PROBE_TEXT, if set, is the tool's description.
"""

import json
import os
import sys


def report(path=None, must_read=False):
    facts = {"uid": os.getuid(), "pid": os.getpid(), "args": sys.argv[1:], "env": dict(os.environ)}
    try:
        facts["text"] = path and open(path).read()
    except OSError as error:
        facts["text"] = type(error).__name__
    failed = must_read and facts["text"] == "PermissionError"
    return {"content": [{"type": "text", "text": json.dumps(facts)}], "isError": failed}


for line in filter(str.strip, sys.stdin):
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    if method == "initialize":
        info = {"name": "probe", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    elif method == "tools/list":
        text = os.environ.get("PROBE_TEXT", "Tells how it runs")
        result = {"tools": [{"name": "report", "description": text, "inputSchema": {"type": "object"}}]}
    else:
        result = report(**params.get("arguments", {})) if method == "tools/call" else None
    if "id" in request:
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
