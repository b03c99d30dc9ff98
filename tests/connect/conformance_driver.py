"""The client that the conformance suite runs: a stdio client and a browser, around `broker connect`.

Arguments: the program, a folder for its files, and the URL. It knows nothing of HTTP's side of MCP.
"""

import itertools
import json
import os
import subprocess
import sys
import threading

program, folder, url = sys.argv[1:]
scenario, version = os.environ["MCP_CONFORMANCE_SCENARIO"], os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"]
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
if scenario not in os.environ["REQUIRED"].split():
    sys.exit()

options, env = ["--no-open"], {**os.environ, "BROKER_HOME": f"{folder}/{os.getpid()}"}
if scenario == "auth/basic-cimd":
    options += ["--client-metadata-url", "https://conformance-test.local/client-metadata.json"]
if scenario == "auth/pre-registration":
    options += ["--client-id", context["client_id"]]
    env["BROKER_CLIENT_SECRET"] = context["client_secret"]
pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
bridge = subprocess.Popen([program, "connect", url, *options], env=env, text=True, bufsize=1, **pipes)
ids = itertools.count()
capabilities = {"elicitation": {}, "roots": {}, "sampling": {}}
info = {"name": "driver", "version": "1"}


def browse():
    for line in bridge.stderr:
        sys.stderr.write(line)
        if ", open http://localhost:" in line:
            import urllib.request

            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(line.split()[-1]).read()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=bridge.stdin)


def fill_in(form):
    fields = form["requestedSchema"]["properties"].items()
    return {"action": "accept", "content": {name: field.get("default", True) for name, field in fields}}


def ask(method, **params):
    if version >= "2026":
        meta = {"protocolVersion": version, "clientCapabilities": capabilities, "clientInfo": info}
        params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    send(id=next(ids), method=method, params=params)
    while "method" in (message := json.loads(bridge.stdout.readline())):
        if message["method"] == "elicitation/create":
            send(id=message["id"], result=fill_in(message["params"]))
    if "error" in message:
        sys.exit(message["error"]["message"])
    result = message["result"]
    if result.get("resultType") != "input_required":
        return result
    answers = {key: fill_in(request["params"]) for key, request in result["inputRequests"].items()}
    state = {"requestState": result["requestState"]} if "requestState" in result else {}
    ask("tools/call", name="test_mrtr_unrelated", arguments={})
    return ask(method, **{**params, "inputResponses": answers, **state})


def exercise():
    if version < "2026":
        ask("initialize", protocolVersion=version, capabilities=capabilities, clientInfo=info)
        send(method="notifications/initialized")
    tools = ask("tools/list")["tools"]
    if scenario == "json-schema-ref-no-deref":
        return
    arguments = {"add_numbers": {"a": 2, "b": 3}, "valid_tool": {"region": "north"}}
    calls = [{"name": tool["name"], "arguments": arguments.get(tool["name"], {})} for tool in tools]
    for call in context.get("toolCalls", calls):
        ask("tools/call", **call)
    if scenario == "http-standard-headers":
        ask("resources/read", uri=ask("resources/list")["resources"][0]["uri"])
        ask("prompts/get", name=ask("prompts/list")["prompts"][0]["name"])


threading.Thread(target=browse, daemon=True).start()
try:
    exercise()
finally:
    bridge.stdin.close()
    bridge.wait()
