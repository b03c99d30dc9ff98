import pytest

from accounts.people import PASSWORD, signed_in
from harness import Broker
from harness.stack import Gateway
from harness.world import World


@pytest.fixture(scope="module")
def gateway(binaries):
    """Shared by a module's tests, which each make their own users."""
    with Broker(binaries) as broker:
        yield Gateway(broker)


@pytest.fixture(scope="module")
def world(binaries):
    """Shared by a module's tests. alice has a password, a browser, and the servers `files` and `mail`."""
    with Broker(binaries) as broker:
        world = World(broker, Gateway(broker, "--auto-approve"))
        world.puppet("files", "legacy")
        world.puppet("mail", "modern", instances="shared")
        world.alice = signed_in(world.gateway, "alice")
        assert world.alice.post("/account", password=PASSWORD).status_code == 303
        assert world.alice.is_signed_in()
        yield world.ready("files", "mail")
