"""The gateway's end of the tunnel, with the test playing the device."""

import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness import wait_for
from harness.client import MODERN, Legacy, Modern
from harness.stack import Gateway, bearer


class Backend:
    def __init__(self, broker, gateway, user):
        self.broker, self.gateway = broker, gateway
        self.token, self.key = gateway.add_user(user), gateway.device_key(user, "d")

    def dial(self, key=None, header="X-Edison-Device-Id", device="d", **hello):
        url = f"ws://127.0.0.1:{self.gateway.port}/api/v1/stdio-tunnel/ws"
        headers = {**bearer(key or self.key), header: device}
        link = self.broker.enter_context(
            connect(
                url, additional_headers=headers, proxy=None, max_queue=1, close_timeout=0, ping_interval=None
            )
        )
        send(link, **{"type": "client_hello", "protocol_version": 2, "device_id": device, **hello})
        return link


def send(link, **frame):
    link.send(json.dumps(frame))


def receive(link):
    return json.loads(link.recv(30))


def closed(link):
    with pytest.raises(ConnectionClosed) as ended:
        while True:
            link.recv(30)
    return ended.value.rcvd.code, ended.value.rcvd.reason


def answer(link, method, **outcome):
    asked = receive(link)
    assert asked["frame"]["method"] == method
    reply = {"jsonrpc": "2.0", "id": asked["frame"]["id"], **outcome}
    send(link, type="mcp_frame", server_id=asked["server_id"], frame=reply)


@pytest.fixture
def backend(broker):
    return Backend(broker, Gateway(broker, "--auto-approve"), "alice")


def test_only_a_devices_own_key_opens_its_tunnel(backend):
    for options, status in [
        ({"key": "wrong"}, 401),
        ({"key": backend.token}, 401),
        ({"device": "other"}, 403),
    ]:
        with pytest.raises(InvalidStatus) as refused:
            backend.dial(**options)
        assert refused.value.response.status_code == status
    code, reason = closed(backend.dial(protocol_version=1))
    assert code == 1008 and reason.startswith("protocol_version mismatch")


def test_a_device_has_one_link_which_survives_junk_and_ends_with_its_key(backend):
    first = backend.dial()
    assert receive(first) == {"type": "server_hello", "protocol_version": 2, "servers": []}
    second = backend.dial(header="X-SealGate-Device-Id")
    assert closed(first) == (1008, "connection replaced") and receive(second)["type"] == "server_hello"
    for junk in ["{", b"\x00", '{"type":"new"}', '{"type":"mcp_frame","server_id":"none","frame":{}}']:
        second.send(junk)
    send(second, type="ping")
    assert receive(second) == {"type": "pong"}
    backend.gateway.request_server(backend.key, "s", "program", "arg")
    assert [server["args"] for server in receive(second)["updated"]] == [["arg"]]
    backend.gateway.admin("server", "remove", "s")
    assert receive(second)["removed"] == ["s"]
    backend.gateway.admin("device", "remove", "d")
    assert closed(second)[1] in ("client credential revoked", "client installation revoked")


def opened(backend):
    """A link with a running server whose handshake the gateway never saw."""
    backend.gateway.request_server(backend.key, "s", "program")
    link = backend.dial(currently_running=["s"])
    receive(link)
    answer(link, "server/discover", error={"code": -32601, "message": "no"})
    answer(link, "initialize", error={"code": -32600, "message": "already initialized"})
    for _ in range(2):
        answer(link, "tools/list", result={"tools": []})
    backend.gateway.ready(backend.token, "s")
    return link


def test_a_call_whose_link_drops_has_an_unknown_outcome_and_is_not_sent_again(backend):
    link = opened(backend)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(Modern(f"{backend.gateway.url}/mcp/s", backend.token).call, "once")
        assert receive(link)["frame"]["params"]["name"] == "once"
        link.close()
        assert "outcome of a call in flight is unknown" in call.result()["error"]["message"]
    link = backend.dial(currently_running=["s"])
    receive(link)
    for _ in range(2):
        answer(link, "tools/list", result={"tools": []})
    send(link, type="ping")
    assert receive(link) == {"type": "pong"}


def test_after_a_drop_a_question_goes_to_nobody_if_another_token_called_the_process_before(backend):
    def call(token, link):
        """Returns what the server gets back when it asks the client during this token's call."""
        client = Legacy(f"{backend.gateway.url}/mcp/s", token, {"sampling": {}})
        with ThreadPoolExecutor() as pool:
            started = pool.submit(client.start_call, "work")
            request = receive(link)["frame"]
            question = {"jsonrpc": "2.0", "id": "q", "method": "sampling/createMessage", "params": {}}
            send(link, type="mcp_frame", server_id="s", frame=question)
            stream = started.result()
        if token == backend.token:
            client.post(id=stream.next()["id"], result={"from": "the first"})
        reply = receive(link)["frame"]
        send(
            link, type="mcp_frame", server_id="s", frame={"jsonrpc": "2.0", "id": request["id"], "result": {}}
        )
        assert ["method" in message for message in stream.rest()] == [False]
        return reply

    backend.gateway.request_server(backend.key, "s", "program")
    link = backend.dial()
    receive(link)
    send(link, type="server_spawn_result", server_id="s", ok=True)
    answer(link, "server/discover", error={"code": -32601, "message": "no"})
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s"}}
    answer(link, "initialize", result=greeting)
    assert receive(link)["frame"]["method"] == "notifications/initialized"
    answer(link, "tools/list", result={"tools": []})
    backend.gateway.ready(backend.token, "s")
    assert call(backend.token, link)["result"] == {"from": "the first"}
    link.close()
    link = backend.dial(currently_running=["s"])
    receive(link)
    for _ in range(2):
        answer(link, "tools/list", result={"tools": []})
    other = backend.gateway.admin("token", "create", "--user", "alice")
    assert "not certain" in call(other, link)["error"]["message"]


def test_what_waits_for_a_device_that_stops_reading_is_bounded_for_each_server_and_for_all(backend):
    link = opened(backend)
    for name in "tuvw":
        backend.gateway.request_server(backend.key, name, "program")
        receive(link)
        send(link, type="server_spawn_result", server_id=name, ok=True)
        answer(link, "server/discover", result={"supportedVersions": [MODERN], "capabilities": {}})
        answer(link, "tools/list", result={"tools": []})
    body = b'{"jsonrpc":"2.0","id":1,"method":"x","params":{"a":"%s"}}' % (b"x" * (63 << 20))

    def refusals(name, calls):
        # A token has a limit of its own, which isn't the one under test.
        token = backend.gateway.admin("token", "create", "--user", "alice")
        client = Legacy(f"{backend.gateway.url}/mcp/{name}", token)
        replies = []
        for _ in range(calls):
            send(link, type="pong")
            replies.append(client.http("POST", {"Content-Type": "application/json"}, content=body))
        # A call that was taken gets an event stream to wait on.
        ended = [reply for reply in replies if reply.reply.headers["content-type"] == "application/json"]
        return [reply.next()["error"]["message"] for reply in ended]

    with link.recv_flow_control:
        refused = [refusals(name, calls) for name, calls in zip("stuvw", [4, 2, 2, 2, 2], strict=True)]
        resident = backend.gateway.process.memory_info().rss
        backend.gateway.kill()
    assert list(map(len, refused)) == [2, 0, 0, 0, 2] and resident < 800 << 20
    assert all("already waiting" in why for why in sum(refused, [])), refused


def test_a_daemon_without_extensions_is_told_of_a_removal_that_it_missed_until_it_has_read_that(backend):
    def recorded():
        with contextlib.closing(sqlite3.connect(backend.gateway.data / "gateway.db")) as database:
            return database.execute("SELECT known_servers FROM devices").fetchone()[0]

    opened(backend).close()
    first = wait_for(lambda: "s" in recorded() and recorded())
    backend.gateway.reaches(backend.token, "s", "offline")
    backend.gateway.admin("server", "remove", "s")
    backend.gateway.request_server(backend.key, "s", "program")
    for _ in range(2):
        link = backend.dial(currently_running=["s"])
        assert receive(link)["servers"] == [] and receive(link)["removed"] == ["s"]
        assert receive(link)["updated"][0]["name"] == "s" and receive(link) == {"type": "ping"}
    send(link, type="pong")
    wait_for(lambda: recorded() != first)
    assert receive(backend.dial())["servers"][0]["name"] == "s"
