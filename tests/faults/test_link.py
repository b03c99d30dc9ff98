"""Calls across a link that drops or is slow."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from faults.wire import served
from harness import wait_for
from harness.client import Legacy, value

SAMPLING = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}}


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def calls_of(client, tool):
    return [call for call in client.seen("tools/call") if call["params"]["name"] == tool]


def test_progress_and_the_result_come_once_and_in_order_through_cuts(broker):
    _, wire, client = served(broker)
    stream = client.start_call("hold", progress="p", gate="g", steps=40, pause=0.05, seconds=0)
    steps = []
    while "result" not in (message := stream.next()):
        steps.append(message["params"]["progress"])
        if len(steps) % 8 == 0:
            wire.cut()
    assert steps == list(range(40)) and value(message) == "g"
    assert len(calls_of(client, "hold")) == 1 and len(client.seen("initialize")) == 1


def test_an_answer_to_the_server_and_a_cancellation_wait_out_a_drop(broker):
    world, wire, _ = served(broker)
    client = world.client(Legacy, "s", capabilities={"sampling": {}})
    held = client.start_call("hold", id="held", progress="p", gate="never", steps=1)
    held.next()
    asking = client.start_call("ask", **SAMPLING)
    question = asking.next()
    with wire.down():
        assert client.post(id=question["id"], result={"model": "m"}).status == 202
        client.cancel(held, "held")
    assert value(asking.rest()[-1])["result"] == {"model": "m"}
    assert len(wait_for(lambda: client.seen("notifications/cancelled"))) == 1


def test_tools_stay_listed_and_calls_wait_for_15_s_and_one_in_flight_outlasts_that(broker, pool):
    world, wire, client = served(broker)
    merged = world.client(Legacy)
    held = client.start_call("hold", progress="p", gate="g", steps=1, seconds=2)
    held.next()
    with wire.down():
        wait_for(lambda: "lost its connection" in world.gateway.log.read_text())
        assert "s_echo" in merged.names()
        assert "is offline" in client.call("echo", n="unsent")["error"]["message"]
        wait_for(lambda: not merged.names())
    assert value(held.rest()[-1]) == "g"
    with wire.down():
        waiting = pool.submit(client.call, "echo", n=1)
        wait_for(lambda: world.gateway.log.read_text().count("lost its connection") == 2)
    assert value(waiting.result()) == {"n": 1} and len(calls_of(client, "echo")) == 1


@pytest.mark.parametrize("part", ["broker-spawner", "broker-tunneld"])
def test_a_device_that_is_stopped_says_so_and_its_calls_fail(broker, part):
    world, _, client = served(broker)
    held = client.start_call("hold", progress="p", gate="g", steps=1)
    held.next()
    spawner = psutil.Process(world.device.process.pid)
    [stopped] = [process for process in [spawner, *spawner.children()] if process.name() == part]
    stopped.terminate()
    assert "unknown" in held.rest()[-1]["error"]["message"]
    assert "lost its connection" not in world.gateway.log.read_text()


def test_a_server_that_restarts_while_the_link_is_silently_lost_is_initialized(broker, pool):
    _, wire, client = served(broker)
    pid = value(client.call("seen"))["pid"]
    wire.lose()
    psutil.Process(pid).kill()
    wait_for(lambda: (broker.home / "logs/daemon.log").read_text().count("s started") == 2)
    meant_for_the_dead = pool.submit(client.call, "echo")
    time.sleep(0.5)
    wire.cut()
    assert "error" in meant_for_the_dead.result()
    wait_for(lambda: "result" in client.call("seen"))
    assert len(client.seen("initialize")) == 1 and not calls_of(client, "echo")


def test_a_small_call_passes_a_large_result_of_its_own_server_and_cancelling_that_stops_it(broker, pool):
    _, wire, client = served(broker, rate=250_000)
    large = pool.submit(lambda: client.start_call("big", id="big", size=5_000_000, noise=True).rest())
    wait_for(lambda: wire.carried > 100_000)
    assert value(client.call("echo", n=1)) == {"n": 1}
    client.cancel(None, "big")
    assert large.result() == []
    wait_for(lambda: client.seen("notifications/cancelled"))
    wire.rate = None
    for _ in range(20):
        client.call("echo")
    assert wire.carried < 3_000_000


def test_a_server_that_closes_its_output_is_restarted(broker):
    world, _, client = served(broker)
    assert "closed its output" in client.call("close_output")["error"]["message"]
    assert value(world.ready("s").client(Legacy, "s").call("echo", n=1)) == {"n": 1}
