import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from harness import IS_ROOT, REPO


@pytest.fixture(scope="session")
def packages():
    """The node_modules that has the real clients, which are installed on first use."""
    script = f". {REPO}/tests/tools.sh && install_clients"
    folder = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    return Path(folder.strip()) / "node_modules"


@pytest.fixture(scope="module", autouse=True)
def only_loopback(packages):
    """Moves this thread, and so all that it starts, to a network namespace with no way out."""
    if not IS_ROOT or not hasattr(os, "unshare"):
        pytest.skip("needs root on Linux, for a network namespace")
    with contextlib.ExitStack() as stack:
        outside = stack.enter_context(open("/proc/thread-self/ns/net"))
        os.unshare(os.CLONE_NEWNET)
        stack.callback(os.setns, outside, os.CLONE_NEWNET)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        assert subprocess.check_output(["ip", "route"]) == b""
        yield
