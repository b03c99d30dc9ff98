"""The deployment of docs/cluster.md, with TLS to nginx, PostgreSQL and NATS from a private CA."""

import pytest

from harness import wait_for
from harness.client import Legacy, value
from harness.cluster import Cluster, Nats, Postgres, is_ready
from harness.stack import Gateway
from harness.tls import Authority
from harness.world import World


@pytest.fixture
def authority(broker):
    return Authority(broker.top)


def test_a_call_crosses_nginx_and_two_replicas_with_tls_on_every_service(broker, authority):
    broker.env["SSL_CERT_FILE"] = str(authority.file)
    cluster = Cluster(broker, authority=authority)
    world = World(broker, cluster.replicas[0], cluster.nginx.url)
    world.puppet("s", "legacy")
    client, text = world.ready("s").client(Legacy, "s"), "x" * (3 << 20)
    assert [value(client.call("echo", text=text)) for _ in cluster.replicas] == [{"text": text}] * 3


def test_an_untrusted_database_is_refused_with_the_cause(broker, authority):
    refused = broker.run(
        "gateway", "--database", Postgres(broker, authority).url, "user", "list", check=False
    )
    assert refused.returncode == 1 and "certificate" in refused.stderr


@pytest.mark.parametrize("tls, cause", [(True, "certificate"), (False, "authorization")])
def test_the_log_says_why_nats_is_unreachable_without_its_password(broker, authority, tls, cause):
    url = Nats(broker, authority if tls else None).url.replace("n%40ts", "planted-password")
    gateway = Gateway(broker, "--nats", url, database=Postgres(broker).url)
    wait_for(lambda: cause in gateway.log.read_text().lower())
    assert not is_ready(gateway) and "planted-password" not in gateway.log.read_text()
