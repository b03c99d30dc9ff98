"""Running the real binaries in a folder of their own, and cleaning up after them."""

import contextlib
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

REPO = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ["BROKER_TEST_TOOLS"])
TARGET = REPO / os.environ.get("CARGO_TARGET_DIR", "target")
IS_ROOT = os.geteuid() == 0
# The account that servers run as.
ACCOUNT = pwd.getpwnam("nobody") if IS_ROOT else pwd.getpwuid(os.geteuid())
# What a package manager needs to reach its registry from this machine.
NETWORK = {
    name: value
    for name, value in os.environ.items()
    if name.upper().endswith(("_PROXY", "_CA_CERTS", "_CA_BUNDLE", "_CERT_FILE", "_INDEX_URL", "_REGISTRY"))
}

needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root, to use several accounts")


def wait_for(condition, seconds=15):
    """Returns condition()'s first true value, and fails the test if there is none in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def debian_env():
    """Variables for a program from tests/needs/debian.txt, whose libraries are unpacked beside it."""
    folders = (TOOLS / "debian").glob("**/lib/*-linux-gnu")
    return {"LD_LIBRARY_PATH": ":".join(map(str, folders))}


@contextlib.contextmanager
def open_folder(parent="/tmp"):
    """A temporary folder that other accounts can enter."""
    with tempfile.TemporaryDirectory(prefix="broker-", dir=parent, ignore_cleanup_errors=True) as name:
        os.chmod(name, 0o755)
        yield Path(name).resolve()


@contextlib.contextmanager
def staged_programs(profile="debug"):
    """A copy of broker's three programs that any account can run.

    They come from BROKER_TEST_PROGRAMS if that is set, and otherwise from cargo's build of `profile`.
    """
    built = Path(os.environ.get("BROKER_TEST_PROGRAMS") or TARGET / profile)
    with open_folder() as folder:
        for name in ["broker", "broker-spawner", "broker-tunneld"]:
            shutil.copy(built / name, folder)
        yield folder


@contextlib.contextmanager
def staged_node_scripts():
    """A copy of tests/node, with its packages, that any account can read."""
    with open_folder(TOOLS / "node") as folder:
        skip = shutil.ignore_patterns("node_modules", "package*.json")
        shutil.copytree(REPO / "tests" / "node", folder, ignore=skip, dirs_exist_ok=True)
        folder.chmod(0o755)
        yield folder


class Broker(contextlib.ExitStack):
    """One installation: `home` is its BROKER_HOME, and `top` is a scratch folder around that."""

    def __init__(self, binaries, top=None):
        super().__init__()
        self.program = binaries / "broker"
        self.top = top or self.enter_context(open_folder())
        self.home = self.top / "broker"
        self.home.mkdir(mode=0o755)
        self.env = {
            **NETWORK,
            "PATH": f"{binaries}:{TOOLS}/conda/bin:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.top),
            "BROKER_HOME": str(self.home),
        }
        self.launched = []
        self.callback(self._end_all)

    def run(self, *args, check=True, env=None, **options):
        """Runs `broker ARGS` to its end and returns the CompletedProcess, with text output."""
        options = {"timeout": 120, "cwd": self.top, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command, env = [self.program, *map(str, args)], {**self.env, **(env or {})}
        done = subprocess.run(command, env=env, capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def start(self, *args, **options):
        """Starts `broker ARGS`; see `launch`."""
        return self.launch([self.program, *args], **options)

    def launch(self, command, env=None, **options):
        """Starts any program. It and its descendants are ended when the test is over."""
        options = {"stdin": subprocess.DEVNULL, "cwd": self.top, **options}
        process = psutil.Popen(list(map(str, command)), env={**self.env, **(env or {})}, **options)
        self.launched.append(process)
        return process

    def _end_all(self):
        for process in reversed(self.launched):
            family = [process]
            with contextlib.suppress(psutil.NoSuchProcess):
                family += process.children(recursive=True)
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
