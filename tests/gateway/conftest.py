import pytest

from harness import Broker
from harness.stack import Gateway
from harness.world import World


@pytest.fixture(scope="module")
def world(binaries):
    """Shared by a module's tests. It has a puppet of each era, named after it."""
    with Broker(binaries) as broker:
        world = World(broker, Gateway(broker, "--auto-approve"))
        world.puppet("legacy", "legacy")
        world.puppet("modern", "modern")
        yield world.ready("legacy", "modern")


@pytest.fixture
def own(broker):
    """Makes a world without servers, for a test that breaks things. Arguments go to `serve`."""
    return lambda *options: World(broker, Gateway(broker, "--auto-approve", *options))
