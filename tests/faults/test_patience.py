"""Telling slow from dead. Each case outlasts tunneld's 25 s limit on silence, so all run at once."""

import base64
import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.wire import served
from harness import TOOLS, Broker, wait_for
from harness.backend import Daemon
from harness.client import Legacy, value
from harness.stack import web
from harness.world import PYTHON

MIB = 1 << 20


def noise(size):
    return base64.b64encode(random.Random(0).randbytes(size)).decode()


def crossing(size, rate, up):
    def case(broker):
        _, wire, client = served(broker, rate)
        # Base64 of random bytes compresses to no less than the size of those.
        arguments = {"size": size, "noise": True} if up else {"size": 1, "pad": noise(size)}
        call = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "big", "arguments": arguments},
        }
        began = time.monotonic()
        reply = web.post(client.url, headers=client.headers, json=call, timeout=280).text
        print(f"{size} bytes {'up' if up else 'down'} at {rate * 8} bit/s: {time.monotonic() - began:.1f} s")
        assert f'"{noise(size) if up else "x"}"' in reply, reply[:1000]
        assert value(client.call("echo", n=1)) == {"n": 1} and wire.opened == 1

    return case


def a_lost_link_is_replaced_and_an_idle_server_outlasts_it(broker):
    _, wire, client = served(broker)
    pid = value(client.call("seen"))["pid"]
    wire.lose()
    assert value(client.call("echo", n=1)) == {"n": 1}
    assert value(client.call("seen"))["pid"] == pid and wire.opened == 2


def a_quiet_link_and_a_quiet_stream_are_kept_alive(broker):
    world, wire, client = served(broker)
    with web.stream("GET", client.url, headers=client.headers) as stream:
        comments = (line for line in stream.iter_lines() if line.startswith(":"))
        began = time.monotonic()
        while time.monotonic() < began + 26:
            next(comments)
    assert wire.opened == 1 and world.gateway.servers(world.token)["s"]["state"] == "ready"


def a_server_that_takes_half_a_minute_to_start_is_waited_for(broker):
    world, _, _ = served(broker)
    download = "[ -e ~/cached ] || { echo downloading >&2; sleep 27; touch ~/cached; }"
    script = f"{download}; exec {PYTHON} {world.programs}/puppet.py legacy"
    world.device.add("late", "sh", "-c", script, read=[world.programs, TOOLS / "conda"])
    assert value(world.ready("late").client(Legacy, "late").call("echo", n=1)) == {"n": 1}
    assert (broker.home / "logs/child-late.log").read_text().count("downloading") == 1


def a_device_that_was_refused_once_comes_back(broker):
    daemon = Daemon(broker)
    daemon.status = 403
    daemon.launch()
    daemon.state(lambda state: state["connection_state"] == "needs_reauth")
    daemon.status = None
    wait_for(lambda: daemon.attempts == 2, 60)
    daemon.accept()
    daemon.state(lambda state: state["connection_state"] == "connected")


CASES = {
    "a_big_frame_goes_up": crossing(7 * MIB, 250_000, up=True),
    "a_big_frame_comes_down": crossing(7 * MIB, 250_000, up=False),
    # Buffers on the way take all of this at once, so that its sender sees no progress.
    "a_buffered_frame_goes_up": crossing(MIB, 36_000, up=True),
    "a_buffered_frame_comes_down": crossing(MIB, 36_000, up=False),
} | {
    case.__name__: case
    for case in [
        a_lost_link_is_replaced_and_an_idle_server_outlasts_it,
        a_device_that_was_refused_once_comes_back,
        a_quiet_link_and_a_quiet_stream_are_kept_alive,
        a_server_that_takes_half_a_minute_to_start_is_waited_for,
    ]
}


@pytest.fixture(scope="module")
def outcomes(binaries):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(CASES)) as pool:
        yield {name: pool.submit(case, stack.enter_context(Broker(binaries))) for name, case in CASES.items()}


@pytest.mark.parametrize("case", CASES)
def test_slow_is_told_from_dead(outcomes, case):
    outcomes[case].result()


@pytest.mark.long
@pytest.mark.parametrize("up", [True, False], ids=["up", "down"])
def test_20_mib_cross_at_2_mbit_on_one_connection(broker, up):
    crossing(20 * MIB, 250_000, up)(broker)
