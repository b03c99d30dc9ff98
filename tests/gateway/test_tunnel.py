"""The gateway's end of the tunnel, with the test playing the device."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness.client import Legacy, Modern
from harness.stack import Gateway, bearer


class Backend:
    def __init__(self, broker, gateway, user):
        self.broker, self.gateway = broker, gateway
        self.token, self.key = gateway.add_user(user), gateway.device_key(user, "d")

    def dial(self, key=None, header="X-Edison-Device-Id", device="d", **hello):
        url = f"ws://127.0.0.1:{self.gateway.port}/api/v1/stdio-tunnel/ws"
        headers = {**bearer(key or self.key), header: device}
        link = self.broker.enter_context(
            connect(url, additional_headers=headers, proxy=None, max_queue=1, close_timeout=0)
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
    request = receive(link)["frame"]
    assert request["method"] == method
    send(link, type="mcp_frame", server_id="s", frame={"jsonrpc": "2.0", "id": request["id"], **outcome})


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


def test_what_waits_for_a_device_that_stops_reading_is_bounded(backend):
    link = opened(backend)
    link.recv_flow_control.acquire()
    client = Legacy(f"{backend.gateway.url}/mcp/s", backend.token)
    body = b'{"jsonrpc":"2.0","id":1,"method":"x","params":{"a":"%s"}}' % (b"x" * (50 << 20))
    post = lambda: client.http("POST", {"Content-Type": "application/json"}, content=body)  # noqa: E731
    post(), post()
    assert "already waiting" in post().next()["error"]["message"]
    link.recv_flow_control.release()
    backend.gateway.kill()
