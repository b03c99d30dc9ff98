"""Fixtures for every end-to-end test. Those for one area are in that area's folder."""

import pytest

from harness import Broker, staged_node_scripts, staged_programs
from harness.backend import Daemon


@pytest.fixture(scope="session")
def binaries():
    with staged_programs() as folder:
        yield folder


@pytest.fixture(scope="session")
def node_dir():
    with staged_node_scripts() as folder:
        yield folder


@pytest.fixture
def broker(binaries):
    with Broker(binaries) as broker:
        yield broker


@pytest.fixture
def daemon(broker):
    """`broker run`, not yet launched, and a scripted backend for it."""
    return Daemon(broker)
