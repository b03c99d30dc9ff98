import pytest

from harness import Broker
from harness.cluster import Cluster
from harness.world import World


@pytest.fixture(scope="module")
def world(binaries):
    """As the single gateway's, but with three replicas behind round-robin nginx."""
    with Broker(binaries) as broker:
        cluster = Cluster(broker)
        world = World(broker, cluster.replicas[0], cluster.nginx.url)
        world.cluster, world.replicas = cluster, cluster.replicas
        world.puppet("legacy", "legacy")
        world.puppet("modern", "modern")
        yield world.ready("legacy", "modern")
