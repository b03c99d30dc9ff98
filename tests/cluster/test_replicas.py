"""Replicas, PostgreSQL and NATS stopping and dying."""

import collections
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.test_tunnel import Backend, closed, receive
from harness import wait_for
from harness.client import Legacy, Modern, value
from harness.stack import web


@pytest.fixture(autouse=True)
def recovered(world):
    world.cluster.ready()
    for replica in world.cluster.replicas:
        replica.ready(world.token, "legacy", "modern")


def on(world, replica, kind=Modern):
    return kind(f"{replica.url}/mcp/legacy", world.token)


def another(world):
    return next(replica for replica in world.cluster.replicas if replica is not world.cluster.holder())


def test_a_rolling_restart_under_load_gives_no_wrong_doubled_hung_or_failed_call(world):
    numbers, answered, done = itertools.count(), collections.Counter(), threading.Event()
    pid = value(world.client(Modern, "legacy").call("seen"))["pid"]

    def load(worker):
        client = world.client([Legacy, Modern][worker % 2], ["legacy", None][worker // 2 % 2])
        while not done.wait(0.01):
            gate = f"load-{next(numbers)}"
            tool = "hold" if client.url.endswith("legacy") else "legacy_hold"
            replies = client.start_call(tool, gate=gate, seconds=0.05).rest()
            assert list(map(value, replies)) == [gate], (world.cluster.nginx.folder / "log").read_text()
            answered[worker] += 1

    with ThreadPoolExecutor(8) as pool:
        workers = [pool.submit(load, worker) for worker in range(8)]

        def everyone_is_served():
            goal = {worker: answered[worker] + 5 for worker in range(8)}
            wait_for(lambda: all(workers[n].done() or answered[n] >= goal[n] for n in goal), 60)

        try:
            for replica in world.cluster.replicas:
                everyone_is_served()
                replica.process.terminate()
                assert replica.process.wait(60) == 0
                replica.start()
            everyone_is_served()
        finally:
            done.set()
        for worker in workers:
            worker.result()
    client = world.client(Modern, "legacy")
    gates = [call["params"]["arguments"].get("gate", "") for call in client.seen("tools/call")]
    assert sorted(gate for gate in gates if gate.startswith("load-")) == sorted(
        f"load-{n}" for n in range(next(numbers))
    )
    assert value(client.call("seen"))["pid"] == pid and len(client.seen("initialize")) == 1


def test_a_dead_replicas_calls_fail_and_its_device_comes_back_with_its_server_running(world):
    holder, client = world.cluster.holder(), on(world, another(world), Legacy)
    pid, stream = value(client.call("seen"))["pid"], client.listen("puppet://kept")
    held = client.start_call("hold", progress=0, gate="doomed", steps=1)
    held.next()
    holder.kill()
    assert "outcome is unknown" in held.next()["error"]["message"]
    stream.until("notifications/tools/list_changed")
    # The session's listens are restored one by one, and that notification came from another.
    wait_for(
        lambda: [m["params"]["uri"] for m in client.seen("resources/subscribe")].count("puppet://kept") == 2
    )
    client.call("touch", uri="puppet://kept")
    stream.until("notifications/resources/updated")
    assert value(client.call("seen"))["pid"] == pid
    assert [call["params"]["arguments"].get("gate") for call in client.seen("tools/call")].count(
        "doomed"
    ) == 1
    holder.start()


def test_a_call_is_cancelled_when_the_replica_that_took_it_dies(world):
    front, client = another(world), on(world, world.cluster.holder())
    before = len(client.seen("notifications/cancelled"))
    on(world, front).start_call("hold", progress=0, gate="orphan", steps=1).next()
    front.kill()
    wait_for(lambda: len(client.seen("notifications/cancelled")) > before)
    front.start()


@pytest.mark.parametrize("name, reason", [("nats", "NATS"), ("postgres", "database")])
def test_an_outage_shows_in_readyz_keeps_newcomers_out_and_ends_without_a_restart(world, name, reason):
    service, holder = getattr(world.cluster, name), world.cluster.holder()
    local, remote = on(world, holder, Legacy), on(world, another(world))
    local.call("echo")
    service.stop()
    for replica in world.cluster.replicas:
        wait_for(lambda: reason in web.get(f"{replica.url}/readyz").text, 30)  # noqa: B023
        assert web.get(f"{replica.url}/readyz").status_code == 503
        assert web.get(f"{replica.url}/readyz?exclude=nats").is_success == (name == "nats")
    if name == "nats":
        assert reason in on(world, holder, Legacy).greeting["error"]["message"]
        # A call to a device on the same replica doesn't need it.
        assert value(local.call("echo", n=1)) == {"n": 1}
        assert reason in remote.call("echo")["error"]["message"]
    else:
        # The token may have been revoked through a server that this replica can't reach.
        wait_for(lambda: local.start_call("echo").status == 503)
    service.start()
    world.cluster.ready()
    assert value(local.call("echo", n=2)) == {"n": 2}
    wait_for(lambda: "result" in remote.call("echo"), 30)


def test_a_device_has_one_link_among_all_replicas_and_each_heeds_a_revocation(world):
    first, second, third = world.cluster.replicas
    backend = Backend(world.broker, first, "bob")
    old = backend.dial()
    receive(old)
    backend.gateway = second
    new = backend.dial()
    assert closed(old) == (1008, "connection replaced") and receive(new)["servers"] == []
    third.request_server(backend.key, "s", "program")
    assert receive(new)["updated"][0]["name"] == "s"
    streams = [Modern(f"{replica.url}/mcp", backend.token).listen() for replica in world.cluster.replicas]
    third.admin("user", "remove", "bob")
    assert closed(new) == (1008, "client credential revoked")
    for replica, stream in zip(world.cluster.replicas, streams, strict=True):
        stream.rest()
        assert Modern(f"{replica.url}/mcp", backend.token).start("tools/list").status == 401
