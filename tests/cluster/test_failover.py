"""PostgreSQL failing over, falling silent and turning read-only."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from accounts.people import audit
from harness import wait_for
from harness.client import Modern
from harness.cluster import Nats, Postgres, Standby, is_ready
from harness.stack import Gateway, web
from harness.world import World

PROMISED_SECONDS = 5


class Caller:
    """Calls through each replica in turn, and notes when it last sent a call that was served."""

    def __init__(self, replicas, label):
        self.replicas, self.label = replicas, label
        self.token = replicas[0].admin("token", "create", "--user", "alice", "--label", label)
        self.last_served = dict.fromkeys(replicas, 0)
        self.statuses = {}
        self.revoked_at = None

    def run(self, done):
        while not done.wait(0.01):
            for replica in self.replicas:
                sent = time.monotonic()
                reply = Modern(f"{replica.url}/mcp/puppet", self.token).start_call("echo")
                self.statuses[replica] = reply.status
                if any("result" in message for message in reply.rest()):
                    self.last_served[replica] = sent

    def is_served_since(self, moment):
        return min(self.last_served.values()) > moment

    def is_refused(self):
        return set(self.statuses.values()) == {401}

    def revoke(self, id):
        self.replicas[0].admin("token", "revoke", id)
        self.revoked_at = time.monotonic()


def test_no_revoked_token_is_served_after_a_standby_that_lags_is_promoted_under_load(broker):
    primary, nats = Postgres(broker), Nats(broker)
    standby = Standby(broker, primary)
    both = f"postgres://broker@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
    options = ["--auto-approve", "--nats", nats.url]
    replicas = [Gateway(broker, *options, database=both) for _ in range(2)]
    world = World(broker, replicas[0])
    world.puppet("puppet", "modern")
    world.ready("puppet")
    callers = honest, lost, later = [Caller(replicas, label) for label in ["honest", "lost", "later"]]
    ids = dict(row.split("|") for row in primary.sql("SELECT label, id FROM tokens").splitlines())
    done = threading.Event()
    with ThreadPoolExecutor(len(callers)) as pool:
        runs = [pool.submit(caller.run, done) for caller in callers]
        try:
            wait_for(lambda: all(caller.is_served_since(0) for caller in callers), 60)
            standby.fall_behind()
            # The standby gets none of these, so its counter of edits stays behind the replicas'.
            for number in range(5):
                replicas[0].admin("user", "add", f"user{number}")
            lost.revoke(ids["lost"])
            wait_for(lost.is_refused)

            primary.stop()
            standby.promote()
            later.revoke(ids["later"])
            wait_for(lambda: honest.is_served_since(later.revoked_at + PROMISED_SECONDS + 1), 60)
        finally:
            done.set()
        for run in runs:
            run.result()
    for caller in lost, later:
        served_for = max(caller.last_served.values()) - caller.revoked_at
        print(f"the token {caller.label!r} was last served {served_for:+.2f} s from its revocation")
        assert served_for < PROMISED_SECONDS and caller.is_refused()
    assert standby.sql("SELECT count(*) FROM users") == "1"
    assert standby.sql("SELECT count(*) FROM tokens WHERE label = 'lost'") == "0"
    assert [entry["name"] for entry in audit(replicas[0], "(failover)")] == ["lost"]


@pytest.fixture
def postgres(broker):
    return Postgres(broker)


def test_a_replica_whose_queries_hang_refuses_and_ends_its_streams_and_then_recovers(broker, postgres):
    gateway = Gateway(broker, database=postgres.url)
    client = Modern(f"{gateway.url}/mcp", gateway.add_user("alice"))
    stream = client.listen()
    family = [postgres.process, *postgres.process.children()]
    sessions = postgres.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'").split()
    for process in family:
        process.send_signal(signal.SIGSTOP)
    try:
        time.sleep(PROMISED_SECONDS)
        assert client.start("tools/list").status == 503
        assert web.get(f"{gateway.url}/readyz").status_code == 503
        stream.rest()
        # The gateway's old connections stay silent for good, as if their server had vanished.
        for process in family:
            if str(process.pid) not in sessions:
                process.send_signal(signal.SIGCONT)
        wait_for(lambda: is_ready(gateway), 60)
        assert client.names() == []
    finally:
        for process in psutil.wait_procs(family, 0)[1]:
            process.send_signal(signal.SIGCONT)


def test_a_read_only_primary_is_not_ready_until_it_takes_writes_again(broker, postgres):
    gateway = Gateway(broker, database=postgres.url)
    postgres.configure("default_transaction_read_only", "on")
    wait_for(lambda: "read-only" in web.get(f"{gateway.url}/readyz").text)
    refused = broker.run("gateway", *gateway.storage, "user", "list", check=False)
    assert "name the primary in --database" in refused.stderr
    postgres.configure("default_transaction_read_only", "off")
    wait_for(lambda: is_ready(gateway))
