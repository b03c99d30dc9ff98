"""A database whose writes lag behind the calls."""

import signal

import pytest

from harness.client import Legacy, value
from harness.cluster import Postgres
from harness.stack import Gateway
from harness.world import World

DELAY = "CREATE FUNCTION delay() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END'"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_client_keeps_its_process_if_the_gateway_ends_just_after_its_first_call(broker, ending):
    postgres = Postgres(broker)
    gateway = Gateway(broker, "--auto-approve", database=postgres.url)
    postgres.sql(
        f"{DELAY} LANGUAGE plpgsql",
        "CREATE TRIGGER slow BEFORE INSERT ON handshakes FOR EACH ROW EXECUTE FUNCTION delay()",
    )
    world = World(broker, gateway)
    world.puppet("s", "legacy")
    client = world.ready("s").client(Legacy, "s")
    pid = value(client.call("seen"))["pid"]
    gateway.process.send_signal(ending)
    assert gateway.process.wait(60) == (0 if ending == signal.SIGTERM else -ending)

    gateway.start()
    world.ready("s")
    assert value(client.call("seen"))["pid"] == pid
