"""Much of the suite again, on a Linux that has those of macOS's traits which can be given from outside.

macos_traits.c has the limits and the kernel's behaviour, and macos_paths.py the paths. Missing are Seatbelt,
kqueue, launchd, a disk that ignores case, and all code that is compiled only for macOS.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import REPO, needs_root, open_folder
from harness.environment import built_programs

HERE = Path(__file__).parent
# What the workflow runs on macOS itself.
ON_MACOS = (HERE / "macos.txt").read_text().split()
BESIDES = [
    "tests/daemon",
    "tests/up",
    "tests/sandbox/test_reach.py",
    "tests/gateway/test_instances.py",
    *(f"tests/ctl/test_{name}.py" for name in ["journey", "local", "rules", "secrets"]),
]
NOT_ON_MACOS = [
    # Without a subreaper, a descendant in a session of its own outlives the server.
    "tests/daemon/test_processes.py::test_the_whole_tree_ends",
    "tests/daemon/test_processes.py::test_a_local_client_that_dies_takes_its_server_along",
    # These expect the backend to be told a script's path, and one with a space is withheld.
    "tests/ctl/test_secrets.py::test_no_value_reaches_the_backend_and_the_server_gets_them_all",
    "tests/ctl/test_secrets.py::test_a_server_that_was_approved_with_its_values_stays_approved",
]

SHOWING_TRAITS = """
import ctypes, resource, select, socket
libc, is_subreaper = ctypes.CDLL(None), ctypes.c_int()
set_subreaper, get_subreaper = 36, 37
libc.prctl(set_subreaper, 1), libc.prctl(get_subreaper, ctypes.byref(is_subreaper))
stdin = select.poll()
stdin.register(0, select.POLLHUP)
print(
    resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    socket.socketpair()[0].getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF),
    is_subreaper.value,
    stdin.poll(0) == [(0, select.POLLNVAL)],
)
"""


@pytest.fixture
def with_traits():
    """The start of a command that has the library preloaded into all that it runs.

    broker starts its helpers with no variables, so LD_PRELOAD would not reach them. The library is named in
    /etc/ld.so.preload instead, which exists only in that command's own mount namespace.
    """
    with open_folder() as layer:
        build = ["cc", "-shared", "-fPIC", "-o", layer / "traits.so", HERE / "macos_traits.c", "-ldl"]
        subprocess.run(build, check=True)
        (layer / "ld.so.preload").write_text("/etc/traits.so\n")
        script = 'mount -t overlay overlay -o "lowerdir=$0:/etc" /etc && exec "$@"'
        yield ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, layer]


@needs_root
@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_suite_passes_with_macos_traits(with_traits, tmp_path):
    # The loader only warns of a library that it can't preload, so first see that it is in force.
    (tmp_path / "broker").symlink_to(sys.executable)
    showing = [*with_traits, tmp_path / "broker", "-c", SHOWING_TRAITS]
    shown = subprocess.check_output(showing, stdin=subprocess.DEVNULL, text=True)
    assert shown.split() == ["256", "8192", "0", "True"]

    command = [*with_traits, "pytest", "--config-file", "tests/pytest.ini", "--rootdir", "."]
    command += ["-p", "systems.macos_paths", "--numprocesses", "2", *BESIDES, *ON_MACOS]
    command += [f"--deselect={test}" for test in NOT_ON_MACOS]
    env = {**os.environ, "BROKER_TEST_PROGRAMS": str(built_programs("release"))}
    assert subprocess.run(command, cwd=REPO, env=env).returncode == 0
