"""`/mcp`: all of a user's servers on all their devices."""

import json
import re

import pytest

from harness import Broker
from harness.client import Legacy, Modern, value
from harness.world import World

each_client = pytest.mark.parametrize("kind", [Legacy, Modern])


def own_uri(client, server):
    return f"puppet://{value(client.call(f'{server}_seen'))['pid']}"


@each_client
def test_tools_of_every_page_are_listed_in_order_and_routed(world, kind):
    client = world.client(kind)
    names = client.names()
    assert {"legacy_echo", "legacy_routed", "legacy_files_read", "modern_routed"} <= set(names)
    assert names == client.names() == sorted(names)
    assert value(client.call("modern_files_read", path="a")) == {"path": "a"}
    for name in ["legacy_nothing", "nothing_echo", "echo"]:
        assert client.call(name)["error"]["code"] == -32602


@each_client
def test_prompts_and_resources_are_merged_and_routed(world, kind):
    client = world.client(kind)
    prompt = client.request("prompts/get", name="modern_greet_kindly")["result"]
    assert prompt["messages"][0]["content"]["text"] == '"greet.kindly"'
    assert client.names("prompts") == ["legacy_greet_kindly", "modern_greet_kindly"]
    ref = {"type": "ref/prompt", "name": "legacy_greet_kindly"}
    [completed] = client.request("completion/complete", ref=ref)["result"]["completion"]["values"]
    assert json.loads(completed)["name"] == "greet.kindly"

    legacy, modern = own_uri(client, "legacy"), own_uri(client, "modern")
    owners = {f"{legacy}/own": legacy, "broker://legacy/puppet://shared": legacy}
    owners |= {f"{modern}/own": modern, "broker://modern/puppet://shared": modern}
    assert [resource["uri"] for resource in client.request("resources/list")["result"]["resources"]] == [
        *owners
    ]
    for uri, owner in {
        **owners,
        f"{modern}/rows/7": modern,
        f"broker://modern/{modern}/unlisted": modern,
    }.items():
        assert client.request("resources/read", uri=uri)["result"]["contents"][0]["text"] == owner
    assert "legacy, modern" in client.request("resources/read", uri="puppet://shared")["error"]["message"]
    assert client.request("resources/read", uri="a://b")["error"]["code"] == (
        -32002 if kind is Legacy else -32602
    )


@each_client
def test_an_update_comes_under_the_uri_that_was_subscribed(world, kind):
    client = world.client(kind)
    stream = client.listen("broker://legacy/puppet://shared")
    client.call("legacy_touch", uri="puppet://shared")
    assert (
        stream.until("notifications/resources/updated")["params"]["uri"] == "broker://legacy/puppet://shared"
    )
    stream.hang_up()


@each_client
def test_a_new_tool_is_announced_under_a_name_that_model_apis_accept(own, kind):
    world = own()
    world.puppet("one", "modern", "endless-pages")
    client = world.ready("one").client(kind)
    stream, before = client.listen(), client.names()
    for added, name in enumerate(["files.read", "é" + "x" * 90, "è" + "x" * 90], 1):
        client.call("one_add", name=name)
        stream.until("notifications/tools/list_changed")
        names = client.names()
        assert len(set(names)) == len(before) + added
    assert set(before) < set(names) and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)


def test_broken_and_slow_servers_hide_no_other_and_their_recovery_is_announced(own):
    world = own()
    world.puppet("good", "legacy")
    world.puppet("slow", "legacy", "slow-lists")
    world.device.add("mute", "sleep", "600")
    world.gateway.request_server(world.device.key, "late", "true")
    world.gateway.reaches(world.token, "late", "refused")
    client = world.ready("good", "slow").client(Legacy)
    stream = client.listen()
    assert {name.split("_")[0] for name in client.names()} == {"good", "slow"}
    assert client.names("prompts") == ["good_greet_kindly"]
    assert "broker ctl server approve late" in client.call("late_echo")["error"]["message"]

    client.call("slow_release", gates=["lists"])
    stream.until("notifications/prompts/list_changed")
    assert client.names("prompts") == ["good_greet_kindly", "slow_greet_kindly"]
    world.puppet("late", "modern")
    stream.until("notifications/tools/list_changed")
    assert "late_echo" in client.names()


def test_two_devices_may_have_a_server_of_one_name_and_other_users_see_neither(own, binaries):
    world = own()
    world.puppet("files", "legacy")
    with Broker(binaries) as broker:
        World(broker, world.gateway, device="desk", token=world.token).puppet("files", "modern")
        client = world.ready("files", "files-2").client(Modern)
        assert own_uri(client, "files") != own_uri(client, "files-2")
        stranger = world.gateway.add_user("bob")
        assert Modern(world.endpoint(), stranger).names() == []
        assert Modern(world.endpoint(), stranger).call("files_echo")["error"]["code"] == -32602
        assert Modern(world.endpoint("files"), stranger).start_call("echo").status == 404
