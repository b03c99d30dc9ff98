"""Fixtures for every end-to-end test. Those for one area are in that area's folder."""

import shutil

import pytest

from harness import REPO, TOOLS, Broker, open_folder
from harness.backend import Daemon


@pytest.fixture(scope="session")
def binaries():
    """A copy of the built programs that any account can run."""
    with open_folder() as folder:
        for name in ["broker", "broker-spawner", "broker-tunneld"]:
            shutil.copy(REPO / "target" / "debug" / name, folder)
        yield folder


@pytest.fixture(scope="session")
def node_dir():
    """A copy of tests/node, with its packages, that any account can read."""
    with open_folder(TOOLS / "node") as folder:
        skip = shutil.ignore_patterns("node_modules", "package.json")
        shutil.copytree(REPO / "tests" / "node", folder, ignore=skip, dirs_exist_ok=True)
        folder.chmod(0o755)
        yield folder


@pytest.fixture
def broker(binaries):
    with Broker(binaries) as broker:
        yield broker


@pytest.fixture
def daemon(broker):
    """`broker run`, not yet launched, and a scripted backend for it."""
    return Daemon(broker)
