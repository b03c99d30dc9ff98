"""A database whose writes lag behind the calls."""

from harness.client import Legacy, value
from harness.cluster import Postgres
from harness.stack import Gateway
from harness.world import World

DELAY = "CREATE FUNCTION delay() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END'"


def test_a_gateway_that_stops_first_stores_whose_each_process_is(broker):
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
    gateway.process.terminate()
    assert gateway.process.wait(60) == 0

    gateway.start()
    world.ready("s")
    assert value(client.call("seen"))["pid"] == pid
