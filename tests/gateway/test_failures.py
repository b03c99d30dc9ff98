"""Servers, devices and the gateway itself going away, and what clients are told."""

import itertools

import pytest

from harness import open_folder, wait_for
from harness.client import Legacy, Modern, value
from harness.stack import Gateway
from harness.stdio import hand_over
from harness.world import World

UNAVAILABLE, TIMED_OUT = -31001, -31002


def test_probing_works_with_servers_that_exit_stay_silent_or_start_slowly(own):
    world = own()
    quirks = {"exits": ("legacy", "exit-on-probe"), "silent": ("legacy", "ignore-probe")}
    quirks |= {"slow-old": ("legacy", "slow-start"), "slow-new": ("modern", "slow-start")}
    for name, args in quirks.items():
        world.puppet(name, *args)
    for name in quirks:
        assert value(world.ready(name).client(Modern, name).call("echo", n=1)) == {"n": 1}
    client = world.client(Legacy, "exits")
    client.call("crash")
    wait_for(lambda: "result" in client.call("echo"))
    assert client.seen("server/discover") == []


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_crash_fails_calls_with_its_output_and_the_restart_restores_subscriptions(own, era):
    world = own()
    world.puppet("s", era)
    client = world.ready("s").client(Legacy, "s")
    stream, held = client.listen("puppet://a"), client.start_call("hold", progress=0, gate="g", steps=1)
    held.next()
    for response in [client.call("crash"), held.next()]:
        assert (
            response["error"]["code"] == UNAVAILABLE and "the disk is on fire" in response["error"]["message"]
        )
    wait_for(lambda: "result" in client.call("touch", uri="puppet://a"))
    stream.until("notifications/tools/list_changed")
    stream.until("notifications/resources/updated")
    assert "hold" not in [call["params"]["name"] for call in client.seen("tools/call")]
    assert "has stopped" in world.gateway.reaches(world.token, "s", "ready")["error"]


def test_a_server_and_its_sessions_live_through_a_restart_of_the_gateway(own):
    world = own()
    world.puppet("s", "legacy")
    client = world.ready("s").client(Legacy, "s")
    client.request("resources/subscribe", uri="puppet://a")
    pid = value(client.call("seen"))["pid"]
    held = client.start_call("hold", id="held", progress=0, gate="g", steps=1)
    held.next()
    world.gateway.kill()
    world.gateway.start()
    [lost] = client.resume(held).rest()
    assert lost["id"] == "held" and "outcome is unknown" in lost["error"]["message"]
    world.ready("s")
    stream = client.listen()
    wait_for(lambda: len(client.seen("resources/subscribe")) == 2)
    client.call("touch", uri="puppet://a")
    stream.until("notifications/resources/updated")
    assert value(client.call("seen"))["pid"] == pid and len(client.seen("initialize")) == 1
    ids = [call["id"] for call in client.seen("tools/call")]
    assert len(set(ids)) == len(ids)


def test_a_subscription_on_the_merged_endpoint_waits_for_a_device_that_returns_after_its_client(own):
    world = own()
    for name in ["one", "two"]:
        world.puppet(name, "legacy", "fixed-uri" if name == "one" else "")
    client = world.ready("one", "two").client(Legacy)
    assert client.request("resources/subscribe", uri="puppet://fixed")["result"] == {}
    world.device.stop()
    world.gateway.kill()
    world.gateway.start()
    stream = client.listen()
    assert client.names() == []
    world.device.start()
    watcher = world.ready("one", "two").client(Legacy, "one")
    wait_for(lambda: watcher.seen("resources/subscribe"), 30)
    watcher.call("touch", uri="puppet://fixed")
    stream.until("notifications/resources/updated")


def test_a_server_that_dies_at_its_start_is_not_started_in_a_loop_for_a_subscriber(own):
    world = own()
    starts = hand_over(world.broker.enter_context(open_folder())) / "starts"
    world.puppet("s", "legacy", f"die-if={starts}", write=[starts.parent])
    client = world.ready("s").client(Legacy, "s")
    client.request("resources/subscribe", uri="puppet://a")
    starts.touch()
    hand_over(starts.parent)
    client.call("crash")
    world.gateway.kill()
    world.gateway.start()
    client.listen()

    def pauses():
        times = list(map(float, starts.read_text().split()))
        return [later - earlier for earlier, later in itertools.pairwise(times)]

    wait_for(lambda: max(pauses(), default=0) > 3.5, 40)
    assert len(pauses()) < 15


def test_a_listen_that_a_busy_server_acknowledges_late_still_serves_earlier_subscribers(own):
    world = own()
    world.puppet("s", "modern")
    client = world.ready("s").client(Legacy, "s")
    stream = client.listen("puppet://a")
    # That is long enough for two listens to go unanswered: one with the new resource, and one without.
    blocked = client.start_call("block", progress=0, seconds=23)
    blocked.next()
    assert "did not confirm" in client.request("resources/subscribe", uri="puppet://b")["error"]["message"]
    blocked.rest()
    client.call("touch", uri="puppet://a")
    stream.until("notifications/resources/updated")


def test_a_server_that_is_rolled_back_to_the_legacy_era_works_after_a_restart(own):
    world = own()
    mark = world.programs / "rolled back"
    world.puppet("s", "modern", f"old-if={mark}")
    client = world.ready("s").client(Legacy, "s")
    assert client.seen("server/discover")
    mark.touch()
    world.broker.run("ctl", "server", "restart", "s")
    # The call on which the old version is found to exit fails.
    wait_for(lambda: '"initialize' in str(client.call("seen")), 30)


def test_a_stopping_gateway_finishes_its_calls_and_its_successor_waits_for_the_device(own):
    world = own()
    world.puppet("s", "legacy")
    client = world.ready("s").client(Legacy, "s")
    client.listen()
    held = client.start_call("hold", progress=0, gate="g", steps=1, seconds=1)
    world.gateway.process.terminate()
    assert value(held.rest()[-1]) == "g" and world.gateway.process.wait(20) == 0
    world.gateway.start()
    assert value(world.client(Modern).call("s_echo", n=1)) == {"n": 1}


def test_a_device_that_goes_offline_is_named_and_a_listen_outlasts_it(own):
    world = own()
    world.puppet("s", "legacy")
    client = world.ready("s").client(Modern, "s")
    stream, held = client.listen("puppet://a"), client.start_call("hold", progress=0, gate="g", steps=1)
    held.next()
    world.device.stop()
    assert held.next()["error"]["code"] == UNAVAILABLE
    world.gateway.reaches(world.token, "s", "offline")
    for response in [
        client.call("echo"),
        world.client(Modern).call("s_echo"),
        world.client(Legacy, "s").greeting,
    ]:
        assert "Device laptop is offline" in response["error"]["message"]
    world.device.start()
    stream.until("notifications/tools/list_changed")
    client.call("touch", uri="puppet://a")
    stream.until("notifications/resources/updated")


def test_a_timeout_ends_only_its_call_and_progress_extends_it(own):
    world = own("--call-timeout", "2")
    world.puppet("s", "legacy")
    client = world.ready("s").client(Legacy, "s")
    working = client.start_call("hold", progress=0, gate="working", steps=15, pause=0.2, seconds=0)
    assert client.call("hold", gate="late")["error"]["code"] == TIMED_OUT
    assert value(working.rest()[-1]) == "working"
    assert value(client.call("release", gates=["late"])) is None
    assert len(client.seen("notifications/cancelled")) == 1


def test_a_vanished_clients_subscriptions_expire_and_return_with_it(own):
    world = own("--client-timeout", "1")
    world.puppet("s", "legacy")
    client, watcher = world.ready("s").client(Legacy, "s"), world.client(Modern, "s")
    client.listen("puppet://a").hang_up()
    wait_for(lambda: watcher.seen("resources/unsubscribe"))
    client.listen()
    wait_for(lambda: len(watcher.seen("resources/subscribe")) == 2)


def test_a_server_that_is_not_approved_or_is_removed_says_so(broker):

    world = World(broker, Gateway(broker))
    world.puppet("s", "legacy")
    client = world.client(Modern, "s")
    assert "approval" in client.call("echo")["error"]["message"]
    world.gateway.admin("server", "approve", "s")
    world.ready("s")
    held = client.start_call("hold", progress=0, gate="g", steps=1)
    world.gateway.admin("server", "remove", "s")
    assert "removed" in held.rest()[-1]["error"]["message"]
    assert client.start_call("echo").status == 404
