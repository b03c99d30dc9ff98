"""Bytes between the socket and servers' pipes: unchanged, in order, and within bounds."""

import json

from harness import wait_for
from harness.processes import peak_memory

MIB = 1 << 20


def padded(size, number=1):
    """A request of exactly `size` bytes."""
    start = f'{{"id":{number},"method":"m","pad":"'
    return start + "x" * (size - len(start) - 2) + '"}'


def peak_mib(daemon):
    return peak_memory(daemon.one("broker-tunneld")) / MIB


def test_messages_pass_byte_for_byte(daemon):
    tunnel = daemon.serve(daemon.allow("echo", "exec cat"))
    for message in [
        '{"id":18446744073709551616123,"b":0.10,"a":1E400}',
        '{ "twice" : 1 , "twice" : "\\ud800 \\u00e9 é" }',
        '{"deep":' + "[" * 5000 + "]" * 5000 + "}",
        json.dumps({"text": "€" * 500_000}, ensure_ascii=False),
    ]:
        tunnel.call("echo", message)
        assert tunnel.next_text() == f'{{"type":"mcp_frame","server_id":"echo","frame":{message}}}'
    tunnel.call("echo", '{\r\n"a":\n"b\\n"}')
    assert tunnel.next_text().endswith('"frame":{  "a": "b\\n"}}')


def test_a_line_that_is_no_object_is_logged_and_cannot_forge_an_envelope(daemon):
    lines = ["Listening...", "[1]", '{},"server_id":"other"', '{"a":1} {"b":2}', '{"cut":', r'{"a":"\377"}']
    noise = r"\n".join(lines)
    tunnel = daemon.serve(daemon.allow("noisy", rf"read x; printf '{noise}\n\357\273\277{{}}\r\n'; exec cat"))
    assert tunnel.ask("noisy", {"id": 1}) == {}
    wait_for(lambda: daemon.log("child-noisy").count("stdout: ") == len(lines))


def test_a_flood_on_stderr_is_drained_and_its_log_is_bounded(daemon):
    flood = "head -c 30000000 /dev/zero >&2; yes 'a line of some length to fill the log' | head -n 300000 >&2"
    tunnel = daemon.serve(daemon.allow("loud", f"{flood}; exec cat"))
    assert tunnel.ask("loud", {"id": 1}) == {"id": 1}
    assert sum(log.stat().st_size for log in (daemon.broker.home / "logs").glob("child-*")) < 9 * MIB
    assert daemon.process.memory_info().rss < 30 * MIB


def test_a_burst_waits_for_a_slow_reader_in_order(daemon):
    gate = daemon.broker.top / "gate"
    gate.mkdir()
    slow = daemon.allow("slow", f"until [ -e '{gate}/open' ]; do sleep 0.05; done; exec cat", read=[gate])
    tunnel = daemon.serve(slow, daemon.allow("echo", "exec cat"))
    for number in range(3000):
        tunnel.call("slow", padded(1000, number))
    assert tunnel.ask("echo", {"id": "first"}) == {"id": "first"}
    (gate / "open").touch()
    assert [tunnel.next("mcp_frame")["frame"]["id"] for _ in range(3000)] == list(range(3000))


def test_a_frame_at_the_limit_passes_and_one_over_it_fails_only_its_call(daemon):
    tunnel = daemon.serve(daemon.allow("echo", "exec cat"))
    room = 64 * MIB - len('{"type":"mcp_frame","server_id":"echo","frame":}')
    tunnel.call("echo", padded(room))
    assert len(tunnel.next_text()) == 64 * MIB
    tunnel.call("echo", padded(70 * MIB, 2))
    assert tunnel.next("frame_too_large")["related_jsonrpc_id"] == 2
    assert tunnel.ask("echo", {"id": 3}) == {"id": 3}


def test_a_frame_far_over_the_limit_is_never_read_and_costs_only_a_reconnect(daemon):
    echo = daemon.allow("echo", "exec cat")
    tunnel = daemon.serve(echo)
    # The head of a text frame of 1 TiB.
    tunnel.socket.socket.sendall(b"\x81\x7f" + (1 << 40).to_bytes(8))
    tunnel = daemon.accept(echo)
    assert tunnel.hello["currently_running"] == ["echo"]
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}
    assert peak_mib(daemon) < 64


def test_a_frame_of_countless_values_takes_no_more_memory_than_its_text(daemon):
    tunnel, values = daemon.serve(daemon.allow("echo", "exec cat")), "[[]]," * (2 * MIB)
    tunnel.socket.send(f'{{"type":"pong","new":[{values}0]}}')
    tunnel.call("echo", f'{{"id":[{values}0]}}')
    assert len(tunnel.next_text()) > len(values)
    assert peak_mib(daemon) < 128


def test_an_oversized_reply_is_dropped_in_bounded_memory_and_its_call_is_named(daemon):
    reply = r"""printf '{"result":"'; head -c 700000000 /dev/zero; echo '","id":41}'"""
    tunnel = daemon.serve(daemon.allow("big", f"read x; {reply}; exec cat"))
    tunnel.call("big", {})
    assert [tunnel.next("frame_too_large")["related_jsonrpc_id"] for _ in range(2)] == [None, 41]
    assert tunnel.ask("big", {"id": 1}) == {"id": 1}
    assert peak_mib(daemon) < 200


def test_a_server_that_stops_reading_fills_its_limit_and_is_restarted(daemon):
    tunnel = daemon.serve(daemon.allow("deaf", "exec sleep 1000"), daemon.allow("echo", "exec cat"))
    for number in range(3):
        tunnel.call("deaf", padded(50 * MIB, number))
    codes = {}
    while "server_offline" not in codes:
        error = tunnel.next("tunnel_error")
        codes[error["code"]] = error["related_jsonrpc_id"]
    assert codes == {"server_unavailable": 2, "server_unresponsive": None, "server_offline": None}
    tunnel.started()
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}


def test_a_server_is_kept_128_mib_and_no_more(daemon):
    sips = "while head -c 8192 >/dev/null; do sleep 1; done"
    tunnel = daemon.serve(daemon.allow("slow", sips), daemon.allow("echo", "exec cat"))
    for number, size in enumerate([64 * MIB - 100] * 2 + [4 * MIB] + [60 * MIB] * 4):
        tunnel.call("slow", padded(size, number))
    assert [tunnel.next("server_unavailable")["related_jsonrpc_id"] for _ in range(5)] == list(range(2, 7))
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}
    assert peak_mib(daemon) < 128 + 160


def test_the_device_holds_512_mib_and_still_serves_a_server_that_reads(daemon):
    deaf = [daemon.allow(f"deaf{n}", "exec sleep 1000") for n in range(9)]
    tunnel = daemon.serve(*deaf, daemon.allow("echo", "exec cat"))
    for number, size in enumerate([64 * MIB - 100] * 8 + [10 * MIB] + [60 * MIB] * 4):
        tunnel.call(f"deaf{min(number, 8)}", padded(size, number))
    assert [tunnel.next("server_unavailable")["related_jsonrpc_id"] for _ in range(5)] == list(range(8, 13))
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}
    assert peak_mib(daemon) < 512 + 160


def test_each_of_5000_servers_is_refused_and_the_running_one_goes_on(daemon):
    echo = daemon.allow("echo", "exec cat")
    tunnel, names = daemon.serve(echo), [f"s{number}" for number in range(5000)]
    tunnel.want(*[{**echo, "server_id": name, "name": name} for name in names])
    frames = [json.loads(tunnel.next_text()) for _ in names * 2]
    refusals = {frame["server_id"]: frame["error"] for frame in frames if frame.get("ok") is False}
    assert refusals.keys() == set(names) and "256" in refusals["s4999"]
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}
    assert peak_mib(daemon) < 64
