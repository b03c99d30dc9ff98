"""TLS, proxies, probes, stopping, backups and replicas."""

import shutil
import ssl

import pytest

from accounts.people import PASSWORD, Login, OAuthClient, Visitor, accepts, audit, hidden_fields
from harness import wait_for
from harness.client import Legacy, Modern, value
from harness.cluster import PUBLIC_URL, Postgres, listening
from harness.stack import Gateway, bearer, web
from harness.tls import Authority
from harness.world import World


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--listen 0.0.0.0:0", "--behind-proxy"),
        ("--listen 0.0.0.0:0 --public-url https://a.example", "--tls-cert"),
        ("--listen 127.0.0.1:0 --behind-proxy", "--public-url"),
        ("--listen 127.0.0.1:0 --public-url http://a.example", "must be https"),
        ("--listen 127.0.0.1:0 --public-url https://a.example/sub", "only a scheme"),
        ("--listen 127.0.0.1:0 --tls-cert missing.pem --tls-key missing.pem", "missing.pem"),
    ],
)
def test_an_unsafe_or_broken_setup_is_refused(broker, flags, advice):
    refused = broker.run("gateway", "serve", *flags.split(), check=False)
    assert refused.returncode != 0 and advice in refused.stderr


def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(broker):
    served, renewed = map(Authority(broker.top).issue, ["served", "renewed"])
    first = served.read_text()
    gateway = Gateway(broker, "--tls-cert", served, "--tls-key", served, wait=False)
    wait_for(lambda: listening(gateway.port), 60)

    def presented():
        return ssl.get_server_certificate(("127.0.0.1", gateway.port))

    assert presented() in first
    page = Visitor(f"https://127.0.0.1:{gateway.port}").get("/login")
    assert page.headers["set-cookie"].startswith("__Host-") and "; Secure" in page.headers["set-cookie"]
    served.write_text(first[:200])
    wait_for(lambda: presented() and "keeping the old certificate" in gateway.log.read_text())
    assert presented() in first
    shutil.copy(renewed, served)
    wait_for(lambda: presented() in renewed.read_text())


def test_behind_a_proxy_links_use_the_public_url_and_probes_need_no_name(broker):
    broker.env["BROKER_METRICS_TOKEN"] = "for-prometheus"
    gateway = Gateway(broker, "--behind-proxy", "--public-url", PUBLIC_URL)
    named = {"Host": "mcp.example.com", "Origin": PUBLIC_URL}
    assert PUBLIC_URL in web.post(f"{gateway.url}/mcp", headers=named).headers["www-authenticate"]
    assert (
        web.post(f"{gateway.url}/mcp", headers={**named, "Origin": "http://mcp.example.com"}).status_code
        == 403
    )
    assert Login(gateway.url).reply.json()["verification_uri"] == f"{PUBLIC_URL}/device"
    assert gateway.admin("user", "invite").startswith(f"{PUBLIC_URL}/link?")
    probe = {"Host": "replica.internal", **bearer("for-prometheus")}
    for path in ["healthz", "readyz", "metrics"]:
        assert web.get(f"{gateway.url}/{path}", headers=probe).status_code == 200
    gateway.kill()
    del broker.env["BROKER_METRICS_TOKEN"]
    gateway.start()
    assert web.get(f"{gateway.url}/metrics").status_code == 401


def test_sigterm_lets_a_call_finish_and_records_it(broker):
    world = World(broker, gateway := Gateway(broker, "--auto-approve"))
    world.puppet("files", "legacy")
    client = world.ready("files").client(Legacy, "files")
    stream, held = client.listen(), client.start_call("hold", progress=1, gate="g", steps=1, seconds=1)
    held.until("notifications/progress")
    gateway.process.terminate()
    assert value(held.rest()[-1]) == "g"
    stream.rest()
    assert gateway.process.wait(60) == 0 and "cut off" not in gateway.log.read_text()
    assert [entry["outcome"] for entry in audit(gateway, "hold")] == ["ok"]


def test_a_backup_of_a_running_gateway_restores_whole(broker):
    def back_up(*storage):
        return broker.run("gateway", *storage, "backup", "copy.db", check=False)

    assert "--data" in back_up("--data", "elsewhere").stderr
    gateway = Gateway(broker)
    token, copy = gateway.add_user("alice"), broker.top / "copy.db"
    assert back_up(*gateway.storage).returncode == 0 and copy.stat().st_mode & 0o777 == 0o600
    assert "exists already" in back_up(*gateway.storage).stderr
    gateway.kill()
    shutil.rmtree(gateway.data)
    gateway.data.mkdir()
    copy.rename(gateway.data / "gateway.db")
    gateway.start()
    assert accepts(f"{gateway.url}/mcp", token)


def test_replicas_on_postgresql_take_turns_at_every_step(broker):
    database = Postgres(broker).url
    one, two = (
        Gateway(broker, "--behind-proxy", "--public-url", PUBLIC_URL, database=database) for _ in "12"
    )
    alice = Visitor(one.url, two.url).follow(
        one.admin("user", "invite", "--admin"), name="alice", password=PASSWORD
    )
    login = Login(one.url)
    alice.submit(f"/device?code={login.code}", decision="confirm")
    login.url = two.url
    two.request_server(login.poll()["access_token"], "files", "cat")
    server = alice.server_path("files")
    assert alice.post(f"{server}/approve", **hidden_fields(alice.get(server))).status_code == 303

    client = OAuthClient(one.url)
    tokens = client.connect(alice, resource=f"{PUBLIC_URL}/mcp")
    client.url = two.url
    token = client.refresh(tokens["refresh_token"])["access_token"]
    for replica in (one, two):
        assert "error" in Modern(f"{replica.url}/mcp/files", token).call("echo")
    wait_for(lambda: alice.get("/audit", q="files echo", show="errors").text.count("<time") == 2)
    for path in ["/", "/devices", "/clients", "/people", "/audit?until=1", "/audit/export"]:
        assert alice.get(path).status_code == 200, path
    client.post("revoke", token=token)
    wait_for(lambda: not accepts(f"{one.url}/mcp", token))
    assert alice.post("/account", current=PASSWORD, password=PASSWORD).status_code == 303
    one.admin("user", "remove", "alice")
    assert not alice.is_signed_in()
    assert "could not be deleted" not in one.log.read_text() + two.log.read_text()


def test_a_second_gateway_on_one_folder_is_refused(broker):
    gateway = Gateway(broker)
    second = broker.run("gateway", *gateway.storage, "serve", "--listen", "127.0.0.1:0", check=False)
    assert second.returncode and f"another gateway is serving from {gateway.data}" in second.stderr


def test_a_damaged_database_is_named_with_the_way_back_and_left_as_it_is(broker):
    data = broker.top / "gateway"
    broker.run("gateway", "--data", data, "user", "add", "alice")
    broker.run("gateway", "--data", data, "backup", "copy.db")
    whole = (broker.top / "copy.db").read_bytes()
    for number, damaged in enumerate([whole[:20_000], b"not a database" * 1000]):
        file = broker.top / f"damaged{number}/gateway.db"
        file.parent.mkdir()
        file.write_bytes(damaged)
        said = broker.run("gateway", "--data", file.parent, "serve", "--listen", "127.0.0.1:0", check=False)
        assert f"{file} is damaged" in said.stderr and "broker gateway backup" in said.stderr
        assert file.read_bytes() == damaged
