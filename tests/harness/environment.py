"""What the tests find on this machine: the checkout, the built programs, the tools and the accounts."""

import contextlib
import functools
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
TARGET = REPO / (os.environ.get("CARGO_TARGET_DIR") or "target")
# Where tests/tools.sh has installed the tools.
TOOLS = Path(os.environ["BROKER_TEST_INSTALLED"])
DEBIAN_PROGRAMS, DEBIAN_ROOT = TOOLS / "debian/bin", TOOLS / "debian/root"
# The tests use the unpacked programs even where the system has its own. tests/tools.sh leaves them off
# PATH so that the shell which sourced it keeps its own git and ssh.
os.environ["PATH"] = f"{DEBIAN_PROGRAMS}:{os.environ['PATH']}"

IS_LINUX = sys.platform == "linux"
IS_ROOT = os.geteuid() == 0
# The account that servers run as.
ACCOUNT = pwd.getpwnam("nobody") if IS_ROOT else pwd.getpwuid(os.geteuid())
needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root, to use several accounts")

# What a package manager needs to reach its registry from this machine.
NETWORK = {
    name: value
    for name, value in os.environ.items()
    if name.upper().endswith(("_PROXY", "_CA_CERTS", "_CA_BUNDLE", "_CERT_FILE", "_INDEX_URL", "_REGISTRY"))
}


def program(name):
    """The path of a program that tests/needs/debian.txt names."""
    path = DEBIAN_PROGRAMS / name
    assert path.exists(), f"{name} is not in tests/needs/debian.txt"
    return path


@functools.cache
def installed(command):
    """Runs a function of tests/tools.sh that installs something on demand, and returns its folder."""
    script = f". {REPO}/tests/tools.sh && {command}"
    return Path(subprocess.check_output(["bash", "-c", script], text=True).strip())


@contextlib.contextmanager
def open_folder(parent="/tmp"):
    """A temporary folder that other accounts can enter."""
    with tempfile.TemporaryDirectory(prefix="broker-", dir=parent, ignore_cleanup_errors=True) as name:
        os.chmod(name, 0o755)
        yield Path(name).resolve()


def built_programs(profile):
    """The folder of the programs under test: BROKER_TEST_PROGRAMS, or else cargo's for this profile."""
    return REPO / (os.environ.get("BROKER_TEST_PROGRAMS") or TARGET / profile)


@contextlib.contextmanager
def staged_programs(profile="debug"):
    """A copy of broker's three programs that any account can run."""
    with open_folder() as folder:
        for name in ["broker", "broker-spawner", "broker-tunneld"]:
            shutil.copy(built_programs(profile) / name, folder)
        yield folder


@contextlib.contextmanager
def staged_node_scripts():
    """A copy of tests/node, with its packages, that any account can read."""
    with open_folder(TOOLS / "node") as folder:
        skip = shutil.ignore_patterns("node_modules", "package*.json")
        shutil.copytree(REPO / "tests" / "node", folder, ignore=skip, dirs_exist_ok=True)
        folder.chmod(0o755)
        yield folder
