"""A shared server, called through each replica whichever of them has its device."""

import psutil

from gateway.stateful import Stateful, do, start
from harness import running, wait_for
from harness.client import Legacy

SLUG = "alice--team"


def test_every_replica_follows_a_share_from_its_refusal_to_its_end(world):
    server, replicas = Stateful(world, name="team"), world.cluster.replicas
    token = world.gateway.add_user("bob")
    server.share("bob")
    for replica in replicas:
        replica.reaches(token, SLUG, "refused")
    server.change_rule(shareable=True)
    for replica in replicas:
        replica.ready(token, SLUG)

    do(server.client(), ["keep", "the owner's"])
    clients = [Legacy(f"{replica.url}/mcp/{SLUG}", token) for replica in replicas]
    assert [do(client, ["kept"]) for client in clients] == [[], [], []]
    [pid] = {do(client)["pid"] for client in clients}
    process = psutil.Process(pid)
    calls = [start(client, ["hold", "never"]) for client in clients]
    for call in calls:
        call.until("notifications/message")

    server.share("bob", verb="unshare")
    for call in calls:
        assert "no longer shared" in call.rest()[-1]["error"]["message"]
    wait_for(lambda: not running(process))
    wait_for(lambda: not any(replica.servers(token) for replica in replicas))
    assert do(server.client(), ["kept"]) == ["the owner's"]
