"""OAuth and the dashboard, with each request going to the next replica."""

from accounts.people import OAuthClient, Visitor
from harness import wait_for
from harness.client import Legacy, value
from harness.cluster import PUBLIC_URL
from harness.stack import bearer


def signed_in(world):
    return Visitor(world.url).follow(world.gateway.admin("user", "link", "alice"))


def test_a_client_gets_consent_calls_and_keeps_its_session_through_a_refresh(world):
    client = OAuthClient(world.url)
    tokens = client.connect(signed_in(world), resource=f"{PUBLIC_URL}/mcp")
    session = Legacy(world.endpoint(), tokens["access_token"])
    token = client.refresh(tokens["refresh_token"])["access_token"]
    session.headers |= bearer(token)
    assert [value(session.call("legacy_echo", n=n))["n"] for n in range(3)] == [0, 1, 2]
    held = session.start_call("legacy_hold", progress=0, gate="revoked", steps=1)
    held.next()
    client.post("revoke", token=token)
    assert "was revoked" in held.next()["error"]["message"] and held.rest() == []
    wait_for(lambda: {session.start("ping").status for _ in range(3)} == {401})


def test_every_replica_shows_tries_and_sends_values_to_a_server(world):
    alice = signed_in(world)
    page = alice.server_path("modern")
    for replica in world.cluster.replicas:
        alice = Visitor(replica.url, headers=alice.headers)
        assert "files/read" in alice.get(page).text
        assert "x" * 77 in alice.post(f"{page}/try", tool="big", arguments='{"size": 77}').text
    away = next(replica for replica in world.cluster.replicas if replica is not world.cluster.holder())
    alice = Visitor(away.url, headers=alice.headers)
    alice.get(page)
    refused = alice.post(f"{page}/values", name="UNLISTED", value="1")
    assert refused.status_code == 400 and "grant modern --allow-value UNLISTED" in refused.text
