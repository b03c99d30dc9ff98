"""A server's page lists its instances, and stops one."""

import re

from accounts.people import signed_in
from harness import wait_for
from harness.client import Legacy, value
from harness.stack import Gateway
from harness.world import World


def test_the_page_names_each_instances_client_and_stops_the_chosen_one(broker):
    world = World(broker, Gateway(broker, "--auto-approve"))
    world.puppet("s", "legacy")
    alice = signed_in(world.ready("s").gateway, "alice")
    page = alice.server_path("s")
    assert "No instance is running" in alice.get(page).text

    clients = {name: world.client(Legacy, "s", name=name) for name in ["<b>editor", "chat"]}
    pids = {name: value(client.call("seen"))["pid"] for name, client in clients.items()}
    shown = alice.get(page).text
    assert "2 instances" in shown and "For &lt;b&gt;editor" in shown and "<b>editor" not in shown
    [key] = re.findall(r'<li data-key="([^"]+)"><div class="grow"><span class="name">For chat', shown)
    alice.post(f"{page}/instances/stop", key=key)
    wait_for(lambda: "1 instance<" in alice.get(page).text)
    kept = {name: value(client.call("seen"))["pid"] == pids[name] for name, client in clients.items()}
    assert kept == {"<b>editor": True, "chat": False}

    clients["chat"].call("crash")
    assert "the disk is on fire" in alice.get(page).text
