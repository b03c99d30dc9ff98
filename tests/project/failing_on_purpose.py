"""Tests that fail, for test_harness.py to read the reports of. No ordinary run collects this file."""

import pytest

from harness import Broker, wait_for
from harness.client import Legacy
from harness.stack import Gateway
from harness.world import World


@pytest.fixture(scope="module")
def world(binaries):
    with Broker(binaries) as broker:
        world = World(broker, Gateway(broker, "--auto-approve"))
        world.puppet("s", "legacy")
        yield world.ready("s")


def test_call(world):
    response = world.client(Legacy, "s").call("crash", planted="in the request")
    wait_for((world.broker.home / "logs/child-s.log").exists)
    assert "result" in response


def test_wait(daemon):
    tunnel = daemon.serve(daemon.allow("echo", "exec cat"))
    tunnel.ask("echo", {"planted": "in a frame"})
    wait_for(lambda: "never logged" in daemon.log(), 0.1)


@pytest.fixture
def broken(binaries):
    with Broker(binaries) as broker:
        broker.launch(["sh", "-c", "echo last words | tr a-z A-Z >&2; exit 7"]).wait()
        wait_for(lambda: 1 / 0)
        yield


def test_setup(broken):
    pytest.fail("its fixture fails first")


@pytest.mark.long
def test_long():
    pytest.fail("the long test ran")
