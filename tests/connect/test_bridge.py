"""Messages, sessions and streams, against servers that misbehave on cue."""

import json
import queue
import signal
import subprocess
import threading

import psutil
import pytest

from connect.peers import GREETING, MODERN, Legacy, event, result
from harness import wait_for

CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False)


OPENING = line(id=1, method="initialize", params=GREETING) + "\n" + line(method="notifications/initialized")


def hang(request):
    """Streams nothing until the bridge hangs up."""
    yield ": started\n\n"
    request.socket.recv(1)
    request.closed = True


def test_piped_input_is_answered_and_the_session_is_ended(broker, serve):
    server = serve(Legacy())
    call = line(id=2, method="tools/call", params={"name": "echo"})
    done = broker.run("connect", server.url, input=f"{OPENING}\n{call}")
    assert [json.loads(answer)["id"] for answer in done.stdout.splitlines()] == [1, 2]
    assert json.loads(done.stdout.splitlines()[1])["result"] == {"name": "echo"}
    sent = [request for request in server.seen if request.verb != "GET"]
    assert [r.rpc or r.verb for r in sent] == [
        "initialize",
        "notifications/initialized",
        "tools/call",
        "DELETE",
    ]
    assert {(r.headers["mcp-session-id"], r.headers["mcp-protocol-version"]) for r in sent[1:]} == {
        ("s1", "2025-06-18")
    }
    assert done.stderr == ""


def test_a_signal_answers_calls_in_flight_and_ends_the_session(connect, serve):
    server = serve(Legacy(hang=hang))
    bridge = connect(server.url).open()
    call = bridge.begin("hang")
    wait_for(lambda: server.requests("tools/call"))
    bridge.process.send_signal(signal.SIGTERM)
    assert "outcome is unknown" in bridge.expect(id=call)["error"]["message"]
    assert bridge.process.wait(30) == 0
    assert len(server.requests(verb="DELETE")) == 1


def test_a_client_that_vanishes_leaves_no_bridge_and_no_session(broker, serve):
    server = serve(Legacy())
    bridge = broker.start("connect", server.url, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    bridge.stdout.close()
    bridge.stdin.write(f"{OPENING}\n".encode())
    assert bridge.wait(30) == 0
    assert len(server.requests(verb="DELETE")) == 1


def test_numbers_and_unknown_members_keep_their_text(connect, serve):
    odd = '{"big":18446744073709551617,"long":0.10000000000000000555,"e":1E+400,"s":"\\ud83d\\u00e9"}'

    def tool(request):
        return (
            200,
            f'{{"jsonrpc":"2.0",\r\n"id":{json.dumps(request.json["id"])},\n"result":{{"x":{odd}}}}}'.encode(),
        )

    server = serve(Legacy(odd=tool))
    bridge = connect(server.url).open()
    id = 9007199254740993
    bridge.write(
        f'{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"odd","y":{odd}}}}}\n'.encode()
    )
    bridge.expect(id=id)
    assert odd in bridge.lines[-1]
    assert odd.encode() in server.requests("tools/call")[0].body


def test_lines_and_events_arrive_whole_however_they_are_cut(connect, serve):
    def tool(request):
        text = json.dumps(result(request, **request.json["params"]), ensure_ascii=False, indent=1)
        stream = "\ufeff" + "".join(f"data: {part}\r\n" for part in text.splitlines()) + "\r\n"
        yield from (bytes([byte]) for byte in stream.encode())

    bridge = connect(serve(Legacy(cut=tool)).url).open()
    call = line(id="a", method="tools/call", params={"name": "cut", "text": "é✓😀"})
    for byte in f"\r\n\ufeff{call}\r\n".encode():
        bridge.write(bytes([byte]))
    assert bridge.expect(id="a")["result"]["text"] == "é✓😀"


def test_bad_lines_are_answered_and_batches_are_kept_together(connect, serve):
    bridge = connect(serve(Legacy()).url).open(protocolVersion="2025-03-26")
    calls = [line(id=id, method="tools/call", params={"name": "echo"}) for id in (1, 2)]
    bridge.write(b"not json\n\xff\n" + f"[{','.join(calls)}]\n".encode())
    [batch] = wait_for(lambda: [message for message in bridge.messages if isinstance(message, list)])
    assert sorted(answer["id"] for answer in batch if "result" in answer) == [1, 2]
    assert [message["error"]["code"] for message in bridge.messages[1:3]] == [-32700, -32700]


def test_requests_that_share_an_id_each_get_their_answer(connect, serve):
    bridge = connect(serve(Legacy()).url).open()
    for n, id in enumerate([0, 0, "0"]):
        bridge.send(id=id, method="tools/call", params={"name": "echo", "n": n})
    wait_for(lambda: len(bridge.messages) == 4)
    assert sorted((m["result"]["n"], m["id"]) for m in bridge.messages[1:]) == [(0, 0), (1, 0), (2, "0")]


def test_a_slow_call_holds_up_nothing_and_its_late_answer_is_dropped(connect, serve):
    late = queue.Queue()
    server = serve(Legacy(hang=hang, stream=lambda _: (text for text in iter(late.get, None))))
    bridge = connect(server.url).open()
    slow = bridge.begin("hang")
    [sent] = wait_for(lambda: server.requests("tools/call"))
    assert "result" in bridge.call("echo") and "result" in bridge.ask("ping")

    bridge.send(method="notifications/cancelled", params={"requestId": slow})
    [cancel] = wait_for(lambda: server.requests("notifications/cancelled"))
    assert cancel.json["params"]["requestId"] == sent.json["id"]
    late.put(event(result(sent)) + "data: a plain log line\n\n" + event(CHANGED))
    bridge.expect(method=CHANGED["method"])
    assert slow not in [message.get("id") for message in bridge.messages]
    assert all(request.rpc for request in server.requests(verb="POST"))


def test_cancelling_closes_the_stream_to_a_modern_server(connect, serve):
    def modern(request):
        found = result(request, supportedVersions=["2026-07-28"], capabilities={})
        return (200, found) if request.rpc == "server/discover" else hang(request)

    server = serve(modern)
    bridge = connect(server.url)
    call = bridge.begin("hang", MODERN)
    wait_for(lambda: server.requests("tools/call"))
    bridge.send(method="notifications/cancelled", params={"requestId": call})
    wait_for(lambda: server.requests(closed=True))
    assert bridge.close() == 0
    assert [request.rpc for request in server.seen] == ["server/discover", "tools/call"]


def test_the_server_sees_one_initialize_and_no_call_before_it(connect, serve):
    server = serve(Legacy())
    bridge = connect(server.url)
    assert "initialize" in bridge.call("echo")["error"]["message"]
    assert "result" in bridge.open().open().call("echo")
    assert [r.rpc for r in server.requests(verb="POST")] == [
        "initialize",
        "notifications/initialized",
        "tools/call",
    ]


@pytest.mark.parametrize("status", [404, 400])
def test_a_lost_session_is_opened_again_once_with_its_subscriptions(connect, serve, status):
    mcp = Legacy()
    unknown = {"jsonrpc": "2.0", "error": {"code": -32000, "message": "No valid session ID provided"}}
    server = serve(lambda request: (status, unknown) if (reply := mcp(request))[0] == 404 else reply)
    bridge = connect(server.url).open()
    assert "result" in bridge.ask("resources/subscribe", uri="a://b")
    mcp.sessions.clear()
    calls = [bridge.begin("echo", n=n) for n in range(10)]
    assert [bridge.expect(id=id)["result"]["arguments"]["n"] for id in calls] == list(range(10))
    assert len(server.requests("initialize")) == 2
    in_new_session = [r.rpc for r in server.requests(verb="POST") if r.headers["mcp-session-id"] == "s2"]
    assert in_new_session[0] == "notifications/initialized"
    assert (in_new_session.count("tools/call"), in_new_session.count("resources/subscribe")) == (10, 1)


@pytest.mark.parametrize(
    "reply",
    [
        lambda _: None,
        lambda _: iter([": working\n\n", 'data: {"half']),
        lambda _: (504, b""),
        lambda _: (202, b""),
    ],
    ids=["hang-up", "cut stream", "gateway timeout", "no answer"],
)
def test_a_call_that_may_have_run_is_not_sent_again(connect, serve, reply):
    server = serve(Legacy(once=reply))
    bridge = connect(server.url).open()
    assert "outcome is unknown" in bridge.call("once")["error"]["message"]
    assert "result" in bridge.call("echo")
    assert [request.json["params"]["name"] for request in server.requests("tools/call")] == ["once", "echo"]


def test_a_calls_stream_is_resumed_from_its_last_event(connect, serve):
    def stream(request):
        match request.headers["last-event-id"]:
            case "e1" if len(server.requests(verb="GET")) < 3:
                return 503, b""
            case "e1":
                return iter(["id: e2\ndata:\n\n"])
            case "e2":
                return iter([event(result(server.requests("tools/call")[0], done=True), "e3")])
        return 405, b""

    server = serve(Legacy(stream, long=lambda _: iter(["id: e1\nretry: 10\ndata:\n\nid: lost\ndata: {"])))
    assert connect(server.url).open().call("long")["result"] == {"done": True}
    assert len(server.requests("tools/call")) == 1


def test_the_sessions_stream_reconnects_and_notices_a_restart(connect, serve):
    def stream(request):
        if request.headers["mcp-session-id"] == "s2":
            return hang(request)
        if request.headers["last-event-id"]:
            mcp.sessions.clear()
        return iter(["retry: 10\n" + event(CHANGED, "g1")])

    server = serve(mcp := Legacy(stream))
    connect(server.url).open().expect(method=CHANGED["method"])
    wait_for(lambda: len(server.requests(verb="GET")) == 4)
    streams = [(r.headers["mcp-session-id"], r.headers["last-event-id"]) for r in server.requests(verb="GET")]
    assert streams == [("s1", None), ("s1", "g1"), ("s1", "g1"), ("s2", None)]


def test_a_stream_of_2024_that_ends_fails_its_calls_and_is_opened_again(connect, serve):
    outboxes = []

    def stream():
        outboxes.append(outbox := queue.Queue())
        yield "event: endpoint\ndata: /post\n\n"
        yield from iter(outbox.get, None)

    def old(request):
        if request.path != "/post":
            return stream() if request.verb == "GET" else (405, b"")
        if "id" in request.json:
            outboxes[-1].put(None if b"crash" in request.body else event(result(request, capabilities={})))
        return 202, b""

    server = serve(old)
    bridge = connect(server.url).open()
    assert "outcome is unknown" in bridge.call("crash")["error"]["message"]
    assert "result" in bridge.call("fine")
    assert (len(outboxes), len(server.requests("tools/call"))) == (2, 2)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_result_that_is_too_large_fails_only_its_call(connect, serve, streamed):
    def huge(request):
        if streamed:
            return iter(["data: ", *[b"x" * (1 << 20)] * 65])
        return 200, b"", {"content-length": (64 << 20) + 1}

    bridge = connect(serve(Legacy(huge=huge)).url).open()
    assert "larger than 64 MiB" in bridge.call("huge")["error"]["message"]
    assert "result" in bridge.call("echo")


def test_a_request_that_is_too_large_is_refused_under_its_id(connect, serve):
    server = serve(Legacy())
    bridge = connect(server.url).open()
    assert "not sent" in bridge.call("echo", text="x" * (64 << 20))["error"]["message"]
    assert "result" in bridge.call("echo")
    assert len(server.requests("tools/call")) == 1


def test_a_tool_list_whose_cursor_never_advances_ends_the_search_for_a_schema(connect, serve):
    def modern(request):
        if request.rpc == "tools/call":
            return 400, {
                "jsonrpc": "2.0",
                "id": None,
                "error": {"code": -32020, "message": "Header mismatch"},
            }
        return 200, result(request, supportedVersions=["2026-07-28"], tools=[], nextCursor="same")

    server = serve(modern)
    assert connect(server.url).call("any", MODERN)["error"]["code"] == -32020
    assert (len(server.requests("tools/list")), len(server.requests("tools/call"))) == (2, 2)


def test_a_flood_waits_for_a_client_that_does_not_read(broker, serve):
    blocked = threading.Event()

    def flood(request):
        yield ""
        request.socket.settimeout(1)
        message = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x" * 100_000}}
        try:
            for _ in range(2000):
                request.socket.sendall(event(message).encode())
        except TimeoutError:
            blocked.set()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    bridge = broker.start("connect", serve(Legacy(flood)).url, **pipes)
    bridge.stdin.write(f"{OPENING}\n".encode())
    assert blocked.wait(60)
    assert psutil.Process(bridge.pid).memory_info().rss < 100 << 20


def test_a_server_that_is_down_fails_calls_until_it_is_up(broker, connect, serve):
    assert (
        "can't reach http://127.0.0.1" in connect(f"http://127.0.0.1:{broker.reserve_port()}/mcp").failure()
    )
    mcp, down = Legacy(), True
    bridge = connect(serve(lambda request: (503, b"") if down else mcp(request)).url)
    assert "503" in bridge.failure()
    down = False
    assert "result" in bridge.open().call("echo")


def test_a_quiet_stream_stays_open_but_an_idle_connection_is_not_trusted(connect, serve):
    events = queue.Queue()
    server = serve(Legacy(lambda _: (text for text in iter(events.get, None))))
    bridge = connect(server.url).open()
    bridge.call("echo")
    wait_for(lambda: server.requests("tools/call")[0].socket.fileno() == -1, 40)
    assert "result" in bridge.call("echo")
    events.put(event(CHANGED))
    bridge.expect(method=CHANGED["method"])
    assert len(server.requests(verb="GET")) == 1


@pytest.mark.parametrize(
    ("reply", "symptom"),
    [
        ((200, b"<html>", {"content-type": "text/html"}), "sent a web page"),
        ((302, b"", {"location": "/login"}), "302 Found"),
        ((404, b""), "404 Not Found"),
        ((405, b""), "405 Method Not Allowed"),
    ],
)
def test_a_url_that_is_no_endpoint_gets_advice(connect, serve, reply, symptom):
    url = serve(lambda _: reply).url
    assert f"{symptom}. The URL has no path: try {url}/mcp" in connect(url).failure()
    assert f"{symptom}. Check that the URL is" in connect(url + "/typo").failure()


def test_a_bare_origin_that_forbids_posts_gets_advice(connect, serve):
    url = serve(lambda _: (403, b"")).url
    assert f"403 Forbidden. The URL has no path: try {url}/mcp" in connect(url).failure()
    assert connect(url + "/mcp").failure().endswith("403 Forbidden")
