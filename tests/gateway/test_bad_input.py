"""Wrong requests, and requests and clients that are past a limit."""

import base64
import json
import socket

import pytest

from harness import wait_for
from harness.client import META, MODERN, Client, Legacy, Modern, value

JSON = {"Content-Type": "application/json"}
LIMIT, OVER_LIMIT = 64 << 20, -31003


def refusal(stream):
    return stream.status, stream.next()["error"]["code"]


@pytest.mark.parametrize(
    "body, code",
    [
        (b"", -32700),
        (b'{"jsonrpc":"2.0","id":1', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"pi\nng"}', -32700),
        (b"[" * 100_000, -32700),
        (b"[]", -32600),
        (b"7", -32600),
        (b'{"id":1,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1}', -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/call"}', -32600),
    ],
    ids=lambda value: str(value)[:60],
)
def test_malformed_json_rpc_gets_400(world, body, code):
    assert refusal(world.client(Legacy, "legacy").http("POST", JSON, content=body)) == (400, code)


def test_wrong_headers_get_their_status(world):
    client = world.client(Legacy, "legacy")
    for headers, status in [
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": f"Bearer {world.device.key}"}, 401),
        ({"Origin": "https://example.com"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Accept": "text/html"}, 406),
        ({"MCP-Protocol-Version": "1999-01-01"}, 400),
        ({"Mcp-Session-Id": "unknown"}, 404),
        ({"Authorization": f"Bearer {world.gateway.admin('token', 'create', '--user', 'alice')}"}, 404),
        ({"Accept": "application/json"}, 200),
    ]:
        assert client.start("ping", headers=headers).status == status, headers
    assert client.http("GET", {"Last-Event-ID": "junk"}).status == 400
    sessionless = Client(client.url, world.token)
    assert [sessionless.start("ping").status, sessionless.http("GET").status] == [200, 405]
    assert "id" not in sessionless.http("GET").next()
    client.url = world.endpoint("modern")
    assert client.start("ping").status == 404


def test_a_trailing_slash_is_the_same_endpoint_and_the_bare_origin_names_it(world):
    for path, tool in [("/mcp/", "legacy_echo"), ("/mcp/legacy/", "echo")]:
        assert value(Legacy(world.url + path, world.token).call(tool, n=1)) == {"n": 1}
        challenge = Client(world.url + path, "wrong").start("ping").reply.headers["www-authenticate"]
        assert challenge.endswith(f'oauth-protected-resource{path.rstrip("/")}"')
    lost = Client(world.url, world.token).start("initialize")
    assert lost.status == 404 and f"{world.url}/mcp" in lost.next()["error"]["message"]


@pytest.mark.parametrize("server, tool", [("legacy", "routed"), (None, "modern_routed")])
def test_modern_headers_must_repeat_the_body(world, server, tool):
    client, params = world.client(Modern, server), {"name": tool, "arguments": {"region": " é"}}
    right = {"Mcp-Param-Region": f"=?base64?{base64.b64encode(' é'.encode()).decode()}?="}
    assert value(client.start("tools/call", params, headers=right).next()) == {"region": " é"}
    for wrong in [
        {},
        {"Mcp-Param-Region": "eu"},
        right | {"Mcp-Name": "echo"},
        right | {"Mcp-Method": "ping"},
    ]:
        assert refusal(client.start("tools/call", params, headers=wrong)) == (400, -32020)
    future = {"_meta": {META + "protocolVersion": "2099-01-01"}}
    assert refusal(client.start("tools/list", future, headers={"MCP-Protocol-Version": "2099-01-01"})) == (
        400,
        -32022,
    )
    assert refusal(client.start("ping")) == (404, -32601)


def test_a_call_with_two_names_or_without_an_id_reaches_no_server(world):
    client = world.client(Legacy, "legacy")
    for params in ['{"name":"echo","name":"crash"}', '{"name":"echo","NAME":"crash"}']:
        body = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'
        assert client.http("POST", JSON, content=body).next()["error"]["code"] == -32602
    assert client.post(method="tools/call", params={"name": "crash"}).status == 202
    assert client.post(method="notifications/custom").status == 202
    assert "crash" not in json.dumps(client.seen("tools/call")) and client.seen("notifications/custom")


def test_junk_from_a_server_costs_only_itself(world):
    junk = [
        "plain text",
        '{"a":1}',
        '{"jsonrpc":"2.0","id":"nobody","result":{}}',
        '{"jsonrpc":"2.0","method":5}',
    ]
    assert len(world.client(Legacy, "legacy").start_call("say", line="\n".join(junk)).rest()) == 1


def test_a_large_answer_that_is_not_json_fails_its_call_at_once(world):
    client = world.client(Legacy, "legacy")
    assert "not valid JSON" in client.call("big", size=100_000, invalid=True)["error"]["message"]
    assert len(client.call("big", size=100_000)["result"]["content"][0]["text"]) == 100_000


def raw_post(world, message, length=None):
    """Sends a modern call on a socket that nobody reads yet."""
    message["_meta"] = {
        META + "protocolVersion": MODERN,
        META + "clientCapabilities": {},
        META + "logLevel": "info",
    }
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": message})
    connection = socket.create_connection(("127.0.0.1", world.gateway.port))
    connection.sendall(
        f"POST /mcp/legacy HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {world.token}\r\n"
        f"Content-Type: application/json\r\nMCP-Protocol-Version: {MODERN}\r\nMcp-Method: tools/call\r\n"
        f"Mcp-Name: {message['name']}\r\nContent-Length: {length or len(body)}\r\n\r\n{body}".encode()
    )
    return connection


def test_a_frame_passes_just_under_the_limit_and_only_that_call_fails_over_it(world):
    client = world.client(Legacy, "legacy")
    pid = value(client.call("seen"))["pid"]
    with raw_post(world, {"name": "echo"}, length=100 * LIMIT) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    body = lambda size: b'{"jsonrpc":"2.0","id":1,"method":"x","params":{"a":"%s"}}' % (b"x" * size)  # noqa: E731
    assert client.http("POST", JSON, content=body(LIMIT - 200)).rest()[-1]["error"]["code"] == -32601
    assert client.http("POST", JSON, content=body(LIMIT - 60)).rest()[-1]["error"]["code"] == OVER_LIMIT
    assert client.call("big", size=LIMIT)["error"]["code"] == OVER_LIMIT
    assert value(client.call("seen"))["pid"] == pid


def test_a_client_that_stops_reading_costs_bounded_memory_and_delays_nobody(own):
    world = own()
    world.puppet("legacy", "legacy")
    other = world.ready("legacy").client(Modern, "legacy")
    before = world.gateway.process.memory_info().rss
    line = json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x" * 8_000}})
    with raw_post(world, {"name": "say", "arguments": {"line": line, "times": 10_000}}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: len(other.seen("tools/call")) > 1)
        assert world.gateway.process.memory_info().rss - before < 40 << 20
        received = b""
        while b'"result"' not in received:
            received = received[-100:] + connection.recv(1 << 20)
