import pytest

from ctl.owner import Owner
from ctl.person import Person
from harness.stack import Gateway


@pytest.fixture
def ctl(broker):
    return Owner(broker)


@pytest.fixture
def person(broker):
    return Person(broker)


@pytest.fixture
def online(ctl):
    """A gateway that approves all, with ctl's daemon connected. `token` is a client's, `key` the device's."""
    gateway = Gateway(ctl.broker, "--auto-approve")
    gateway.token, gateway.key = gateway.add_user("ann"), gateway.device_key("ann", "laptop")
    ctl(
        "login", "--backend", gateway.url, "--api-key", "-", "--device-id", "laptop", input=gateway.key + "\n"
    )
    gateway.daemon = ctl.start_daemon()
    ctl.connection_becomes("connected")
    return gateway
