"""What is on its way to a server when the device restarts that server."""

import json

import pytest

from faults.wire import served
from harness import wait_for
from harness.client import value


@pytest.mark.parametrize("outlived_tunneld", [False, True])
def test_a_call_meant_for_a_dead_process_does_not_reach_its_successor(broker, outlived_tunneld):
    world, wire, client = served(broker)
    assert "result" in client.call("echo")
    if outlived_tunneld:
        next(child for child in world.device.process.children() if child.name() == "broker-tunneld").kill()
        wait_for(lambda: wire.opened == 2 and "result" in client.call("echo"))

    def pid():
        return json.loads((broker.home / "state.json").read_text())["servers"][0]["pid"]

    first = value(client.call("seen"))["pid"]
    wait_for(lambda: pid() == first)
    wire.flowing.clear()
    late = client.start_call("echo", progress=0, late=True)
    broker.run("ctl", "server", "restart", "s")
    wait_for(lambda: pid() is None)
    wire.flowing.set()
    assert "error" in late.rest()[-1]
    wait_for(lambda: "result" in client.call("echo"))
    assert not [call for call in client.seen("tools/call") if call["params"]["arguments"].get("late")]
