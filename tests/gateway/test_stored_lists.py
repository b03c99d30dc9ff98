"""Lists are served without starting a server, and are read again when they may have changed."""

import json

import pytest

from gateway.stateful import Stateful, do, start
from harness import wait_for
from harness.client import Legacy, Modern


def browse(server):
    """All that clients of both eras ask as they connect."""
    for kind in [Legacy, Modern]:
        for merged, prefix in [(False, ""), (True, "s_")]:
            client = server.client(kind=kind, merged=merged)
            client.listen()
            assert client.names() == [f"{prefix}do"]
            assert client.names("prompts") == [f"{prefix}greet"]
            assert client.names("resources") == []


@pytest.mark.parametrize("instances", ["client", "shared"])
def test_a_server_is_started_once_to_be_listed_whichever_end_is_restarted(own, instances):
    world = own()
    server = Stateful(world, "no-resources", instances=instances)
    starts = server.at_rest()
    browse(server)
    wait_for(lambda: "greet" in world.gateway.stored("SELECT lists FROM server_lists"))
    world.device.stop()
    world.gateway.kill()
    world.gateway.start()
    world.device.start()
    world.ready("s")
    browse(server)
    assert (server.starts(), server.pids()) == (starts, set())


def test_the_lists_are_served_while_a_restart_reads_them_again(own):
    server = Stateful(own(), "no-resources")
    starts = server.at_rest()
    stream = server.client(merged=True).listen()
    (server.folder / "tools").write_text("new")
    (server.folder / "pause").touch()
    server.world.broker.run("ctl", "server", "restart", "s")
    wait_for(lambda: server.starts() > starts)
    browse(server)
    (server.folder / "pause").unlink()
    stream.until("notifications/tools/list_changed")
    wait_for(lambda: server.client(merged=True).names() == ["s_do", "s_new"])


def test_a_change_of_the_rule_is_announced_to_a_client_that_has_no_process(own):
    server = Stateful(own())
    client = server.client()
    stream = client.listen()
    (server.folder / "tools").write_text("new")
    server.change_rule(env={"MODE": "more"})
    stream.until("notifications/tools/list_changed")
    assert client.names() == ["do", "new"]


def test_when_a_new_process_lists_something_else_every_client_learns_of_it(own):
    server = Stateful(own())
    (server.folder / "tools").write_text("new")
    bystander = server.client("bystander", merged=True)
    assert bystander.names() == ["s_do"]
    do(server.client())
    wait_for(lambda: bystander.names() == ["s_do", "s_new"])


def test_what_one_clients_calls_add_is_listed_for_it_alone(own):
    server = Stateful(own(), "resources")
    adder, other = (server.client(name, merged=True) for name in ["adder", "other"])
    stream = adder.listen()
    do(adder, ["note", "private"], ["add_tool", "private"], tool="s_do")
    stream.until("notifications/tools/list_changed")
    wait_for(lambda: adder.names() == ["s_do", "s_private"])
    assert adder.names("resources") == ["readme", "private"]
    assert do(adder, tool="s_private")["notes"] == ["private"]
    for client in [other, server.client("other"), server.client("third", Modern)]:
        assert "private" not in str([client.names(), client.names("resources")])
    assert "Unknown tool" in other.call("s_private")["error"]["message"]


def test_lists_that_depend_on_capabilities_are_kept_for_each_set(own):
    server = Stateful(own(), "adapts", idle="1s")
    do(server.client("first"))
    wait_for(lambda: server.client("second", merged=True).names() == ["s_do"])
    starts = server.at_rest()
    assert server.client("second").names() == ["do"]
    assert server.client("third", capabilities={"sampling": {}}).names() == ["do", "sample"]
    assert server.starts() == starts


@pytest.mark.parametrize("merged", [False, True])
def test_lists_are_read_again_once_the_server_says_that_they_have_expired(own, merged):
    server = Stateful(own(), "expires")
    (server.folder / "tools").write_text("new")
    client = server.client(merged=merged)
    wait_for(lambda: len(client.names()) == 2)


def test_a_name_that_the_stored_list_lacks_is_looked_for_in_a_process(own):
    server = Stateful(own())
    server.at_rest()
    (server.folder / "tools").write_text("new")
    client = server.client(merged=True)
    assert "pid" in do(client, tool="s_new")
    assert "Unknown tool" in client.call("s_absent")["error"]["message"]


def test_a_tool_that_has_appeared_since_its_pin_is_neither_listed_nor_called(own):
    world = own()
    server = Stateful(world, tools={"pin": True})
    server.at_rest()
    (server.folder / "tools").write_text("new")
    client = server.client()
    assert "server approve s" in str(start(client, tool="new").rest()[-1])
    assert client.names() == ["do"]
    wait_for(lambda: server.state()["awaits_approval"])
    [pending] = json.loads(world.broker.run("ctl", "server", "pending", "--json").stdout)
    world.broker.run("ctl", "server", "approve", "s", "--digest", pending["digest"])
    wait_for(lambda: server.client("other", merged=True).names() == ["s_do", "s_new"])


def test_a_link_in_a_result_starts_no_other_server(own):
    world = own()
    server, other = (Stateful(world, "resources", name=name) for name in ["s", "other"])
    starts = other.at_rest()
    link = start(server.client(merged=True), tool="s_do").rest()[-1]["result"]["content"][1]
    assert link["uri"].endswith("s/note:readme") and other.starts() == starts
