"""What one token, or one server, must not get of another's."""

import json
import socket

from harness import wait_for
from harness.client import META, MODERN, Legacy, Modern, value

SAMPLING = {"method": "sampling/createMessage", "params": {}}


def token(world, *limits):
    return world.gateway.admin("token", "create", "--user", "alice", *limits)


def test_a_token_that_expires_during_the_upload_runs_nothing(world):
    brief = token(world, "--expires", "3s")
    client = Legacy(world.endpoint("legacy"), brief)
    call = {"name": "echo", "arguments": {"late": True}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    headers = {**client.headers, "Host": "127.0.0.1", "Content-Type": "application/json"}
    head = "".join(f"{name}: {text}\r\n" for name, text in headers.items())
    with socket.create_connection(("127.0.0.1", world.gateway.port)) as upload:
        upload.sendall(f"POST /mcp/legacy HTTP/1.1\r\n{head}Content-Length: {len(body)}\r\n\r\n{{".encode())
        wait_for(lambda: not world.gateway.servers(brief))
        upload.sendall(body[1:].encode())
        assert b" 401 " in upload.recv(100)
    assert "late" not in str(world.client(Legacy, "legacy").seen("tools/call"))


def test_a_modern_request_cannot_hide_in_a_batch(world):
    client = world.client(Legacy, "legacy", version="2025-03-26")
    meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
    params = {"notifications": {}, "_meta": meta}
    listen = {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params}
    assert client.http("POST", json=[listen]).status == 400


def test_a_token_for_some_tools_gets_no_logs(world):
    log = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error", "data": "x"}}
    limited = Legacy(world.endpoint("legacy"), token(world, "--tool", "legacy/say"))
    for client, messages in [(world.client(Legacy, "legacy"), 2), (limited, 1)]:
        assert len(client.start_call("say", line=json.dumps(log)).rest()) == messages


def test_a_token_for_some_tools_does_not_see_a_crashed_servers_output(own):
    world = own()
    world.puppet("s", "legacy")
    limited = Legacy(world.ready("s").endpoint("s"), token(world, "--tool", "s/crash"))
    response = limited.call("crash")
    assert "Server s has stopped" in response["error"]["message"] and "on fire" not in str(response)
    assert "on fire" in world.client(Legacy, "s").call("crash")["error"]["message"]


def test_revoking_a_token_cancels_its_call_that_waits_for_input_and_no_other(own):
    world = own()
    world.puppet("s", "legacy", instances="shared")
    world.puppet("t", "legacy")
    doomed = Modern(world.ready("s", "t").endpoint("s"), token(world, "--label", "doomed"), {"sampling": {}})
    kept = world.client(Modern, "t", capabilities={"sampling": {}})
    _, asked = (client.call("ask", **SAMPLING)["result"] for client in [doomed, kept])
    [id] = [
        it["id"]
        for it in json.loads(world.gateway.admin("token", "list", "--json"))
        if it["label"] == "doomed"
    ]
    world.gateway.admin("token", "revoke", id)
    wait_for(lambda: world.client(Modern, "s").seen("notifications/cancelled"))
    retry = {"inputResponses": {"input": {"a": 1}}, "requestState": asked["requestState"]}
    assert value(kept.request("tools/call", name="ask", arguments=SAMPLING, **retry))["result"] == {"a": 1}


def test_a_question_that_may_come_from_an_abandoned_call_goes_to_no_other_token(own):
    world = own()
    world.puppet("s", "legacy", instances="shared")
    first = world.ready("s").client(Legacy, "s", capabilities={"sampling": {}})
    stream = first.start_call("hold", id=7, progress=0, gate="g", steps=1)
    stream.next()
    first.cancel(stream, 7)
    wait_for(lambda: first.seen("notifications/cancelled"))
    second = Legacy(world.endpoint("s"), token(world), capabilities={"sampling": {}})
    assert "not certain" in value(second.call("ask", **SAMPLING))["error"]["message"]


def test_a_resource_of_a_server_that_is_down_is_not_asked_of_another(own):
    world = own()
    world.puppet("gone", "legacy")
    world.puppet("other", "legacy")
    client = world.ready("gone", "other").client(Legacy)
    uri = client.request("resources/list")["result"]["resources"][0]["uri"]
    world.device.allow("gone", "/bin/false")
    world.gateway.reaches(world.token, "gone", "refused")
    assert "server approve gone" in client.request("resources/read", uri=uri)["error"]["message"]
    assert not world.client(Legacy, "other").seen("resources/read")
