import ctypes
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from harness import IS_LINUX, open_folder, wait_for
from harness.stdio import AS_ACCOUNT, hand_over


def kernel_abi():
    """The version of Landlock that this kernel has, asked of it as landlock_create_ruleset(2) describes."""
    landlock_create_ruleset, version_flag = 444, 1
    return ctypes.CDLL(None).syscall(landlock_create_ruleset, None, ctypes.c_size_t(0), version_flag)


ABIS = {"newest": "", "abi4": "4", "abi2": "2"} if IS_LINUX else {"seatbelt": None}


@pytest.fixture(params=ABIS.values(), ids=list(ABIS))
def abi(request, broker):
    """Runs the test as this kernel is, and as older ones are. Returns the Landlock version in force."""
    if request.param is None:
        return None
    broker.env["BROKER_LANDLOCK_ABI"] = request.param
    return min(int(request.param), kernel_abi()) if request.param else kernel_abi()


class Owner:
    """An account that runs the daemon and owns every file, so that only the sandbox protects them."""

    def __init__(self, daemon):
        self.daemon, self.home = daemon, daemon.broker.top
        self.elsewhere = daemon.broker.enter_context(open_folder())
        self.script = shutil.copy(
            Path(__file__).with_name("probe.py"), daemon.broker.enter_context(open_folder())
        )

    def write(self, path, text="x"):
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def allow_probe(self, name="probe", *args, **rule):
        return self.daemon.allow(name, sys.executable, self.script, *args, **rule)

    def serve(self, *servers):
        hand_over(self.home)
        hand_over(self.elsewhere)
        self.daemon.launch(**AS_ACCOUNT)
        self.tunnel = self.daemon.accept(*servers)
        for _ in servers:
            self.tunnel.started()

    def probe(self, **rule):
        self.serve(self.allow_probe(**rule))

    def value(self, code, server="probe"):
        answer = self.tunnel.ask(server, {"code": code})
        assert "value" in answer, f"{code}: {answer}"
        return answer["value"]

    def run(self, script, server="probe"):
        """Runs statements in the server, and returns what they leave in `result`."""
        return self.value(f"exec({textwrap.dedent(script)!r}) or globals().pop('result', None)", server)

    def error(self, code, server="probe"):
        return self.tunnel.ask(server, {"code": code}).get("error")

    def advice(self, options, server="probe"):
        """Waits until the server's log has the command that would lift a denial."""
        command = f"broker ctl server grant {server} {options}\n"
        wait_for(lambda: command in self.daemon.log(f"child-{server}"))

    def denied(self, *attempts, server="probe"):
        for code in attempts:
            answer = self.tunnel.ask(server, {"code": code})
            assert answer.get("error") in ("EACCES", "EPERM", "EXDEV"), f"{code}: {answer}"


@pytest.fixture
def owner(daemon):
    return Owner(daemon)
