"""Values that the dashboard sends to a device: refused, listed, unset, and deleted with their server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from accounts.people import signed_in
from gateway.test_tunnel import Backend, receive, send
from harness import TOOLS, wait_for
from harness.client import Legacy, value
from harness.stack import Gateway
from harness.world import PYTHON, World


@pytest.fixture
def world(broker):
    """The rule of `s` admits the variable KEY."""
    world = World(broker, Gateway(broker, "--auto-approve"))
    world.puppet("other", "legacy")
    world.command = ["s", PYTHON, world.programs / "puppet.py", "legacy"]
    world.device.add(*world.command, read=[world.programs, TOOLS / "conda"], remote_env=["KEY"])
    world.alice = signed_in(world.gateway, "alice")
    return world.ready("s")


def stored(world):
    file = world.broker.home / "state/values.json"
    backends = json.loads(file.read_text())["backends"] if file.exists() else {}
    return {server: values["env"] for servers in backends.values() for server, values in servers.items()}


def key_of_the_server(world):
    return value(world.client(Legacy, "s").call("variable", name="KEY"))


def test_a_value_is_acknowledged_listed_and_unset_and_a_typo_changes_nothing(world):
    page, client = world.alice.server_path("s"), world.client(Legacy, "s")
    pid = value(client.call("seen"))["pid"]
    for typo in ["KYE", "{KEY}"]:
        refused = world.alice.post(f"{page}/values", name=typo, value="planted")
        assert refused.status_code == 400 and typo in refused.text and "planted" not in refused.text
    assert stored(world) == {} and value(client.call("seen"))["pid"] == pid

    assert world.alice.post(f"{page}/values", name="KEY", value="planted").status_code == 303
    assert stored(world) == {"s": {"KEY": "planted"}} and key_of_the_server(world) == "planted"
    listing = world.alice.get(page).text
    assert 'aria-label="Unset KEY"' in listing and "planted" not in listing

    assert world.alice.post(f"{page}/values/unset", name="KEY").status_code == 303
    assert stored(world) == {} and key_of_the_server(world) is None


@pytest.mark.parametrize("is_added_again", [False, True])
def test_the_values_of_a_server_that_was_removed_while_its_device_was_off_are_deleted(world, is_added_again):
    page = world.alice.server_path("s")
    assert world.alice.post(f"{page}/values", name="KEY", value="planted").status_code == 303
    world.device.stop()
    assert world.alice.post(f"{page}/remove").status_code == 303
    if is_added_again:
        world.gateway.request_server(world.device.key, *world.command)
    world.device.start()
    wait_for(lambda: stored(world) == {})
    if is_added_again:
        assert key_of_the_server(world.ready("s")) is None


def test_a_daemon_without_the_extension_takes_any_name_and_is_not_said_to_have_stored_it(broker):
    gateway = Gateway(broker, "--auto-approve")
    backend = Backend(broker, gateway, "alice")
    gateway.request_server(backend.key, "s", "cat")
    link, alice = backend.dial(), signed_in(gateway, "alice")
    page, frames = alice.server_path("s"), []
    wait_for(lambda: "can't list or unset" in alice.get(page).text)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(alice.post, f"{page}/values", name="ANY", value="planted")
        while "planted" not in json.dumps(frames) or frames[-1]["type"] != "ping":
            frames.append(receive(link))
            if frames[-1]["type"] == "ping":
                send(link, type="pong")
        shown = alice.get(sending.result().headers["location"]).text
    assert "Delivered." in shown and "has stored it" not in shown
