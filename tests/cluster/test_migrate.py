"""From SQLite to PostgreSQL."""

import contextlib
import sqlite3
import subprocess

from harness import program
from harness.client import Legacy, value
from harness.cluster import Nats, Postgres
from harness.stack import Gateway
from harness.world import World


def test_a_gateway_moves_with_its_tokens_sessions_and_running_servers(broker):
    gateway, postgres = Gateway(broker, "--auto-approve"), Postgres(broker)
    world = World(broker, gateway)
    world.puppet("s", "legacy")
    client = world.ready("s").client(Legacy, "s")
    pid = value(client.call("seen"))["pid"]
    gateway.process.terminate()
    gateway.process.wait(60)

    gateway.storage += ["--database", postgres.url]
    gateway.admin("migrate")
    with contextlib.closing(sqlite3.connect(gateway.data / "gateway.db")) as old:
        for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            count = f"SELECT count(*) FROM {table}"
            new = subprocess.check_output([program("psql"), "-Atc", count, postgres.url])
            assert (int(new),) == old.execute(count).fetchone(), table
    again = broker.run("gateway", *gateway.storage, "migrate", check=False)
    assert again.returncode == 1 and "already has users" in again.stderr

    (gateway.data / "gateway.db").unlink()
    gateway.start()
    world.ready("s")
    assert value(client.call("seen"))["pid"] == pid


def test_replicas_without_a_shared_database_are_refused(broker):
    gateway = Gateway(broker, "--nats", Nats(broker).url, wait=False)
    assert gateway.process.wait(30) == 1 and "--nats needs --database" in gateway.log.read_text()
