"""A legacy server that is run twice, as `twin_server.py NAME`. Both have the same URIs and tool names,
and answer for any URI, so only what they say shows which of them was reached."""

import json
import sys

NAME = sys.argv[1]
VIEW = {"ui": {"resourceUri": "ui://chart/view.html"}, "ui/resourceUri": "ui://chart/view.html"}
LOOSE = [
    {"name": "no_schema"},
    {"name": "no_type", "inputSchema": {"properties": {"a": True}, "required": None}, "description": None},
    {"name": "odd_hints", "inputSchema": {}, "annotations": {"readOnlyHint": "yes"}, "icons": "none"},
    {"name": "dangling", "outputSchema": {"type": "object", "properties": {"a": {"$ref": "#/$defs/gone"}}}},
]
shows_views = False


def tools():
    plain = [{"name": "return"}, {"name": "job", "execution": {"taskSupport": "required"}}]
    has_views = shows_views and NAME != "viewless"
    for_views = {"ui": {"visibility": ["app"]}}
    apps = [{"name": "chart", "_meta": VIEW}]
    apps += [{"name": name, "_meta": for_views} for name in ["refresh", f"only-{NAME}"]]
    return [{**tool, "inputSchema": {"type": "object"}} for tool in plain + apps * has_views] + LOOSE


def answer(method, params):
    global shows_views
    match method:
        case "initialize":
            shows_views = "io.modelcontextprotocol/ui" in params["capabilities"].get("extensions", {})
            return {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
                "serverInfo": {"name": NAME, "version": "1"},
                "instructions": f"Ask {NAME} first.",
            }
        case "tools/list":
            return {"tools": tools()}
        case "tools/call":
            return {"content": params["arguments"].get("content", [{"type": "text", "text": NAME}])}
        case "prompts/list":
            return {"prompts": [{"name": "cite", "description": None, "arguments": None}]}
        case "prompts/get":
            link = {"type": "resource_link", "name": "report", "uri": "export://1"}
            return {"messages": [{"role": "user", "content": link}]}
        case "resources/list":
            return {"resources": [{"uri": f"listed://{NAME}", "mimeType": None}]}
        case "resources/templates/list":
            return {"resourceTemplates": [{"name": "rows", "uriTemplate": f"rows://{NAME}/{{id}}"}]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": f"{NAME} has {params['uri']}"}]}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        result = answer(message["method"], message.get("params", {}))
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}), flush=True)
