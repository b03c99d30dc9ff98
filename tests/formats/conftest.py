import pytest

from formats.machine import Machine
from formats.samples import PostgreSql, Sqlite, restore


@pytest.fixture
def machine(broker):
    return Machine(broker)


@pytest.fixture(params=[Sqlite, PostgreSql], ids=["sqlite", "postgresql"])
def database(request, broker, machine):
    return request.param(broker)


@pytest.fixture
def device(machine):
    """`machine` with the recorded device's files, and its pinned server as that was last seen."""
    restore(machine, "device", machine.home)
    machine.describe_tools(changing="Second")
    return machine
