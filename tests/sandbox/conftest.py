import os
import shutil
import sys
from pathlib import Path

import pytest

from harness import ACCOUNT, open_folder
from harness.stdio import AS_ACCOUNT


@pytest.fixture(params=["", "4", "2"], ids=["newest", "abi4", "abi2"])
def abi(request, broker):
    """Runs the test as this kernel is, and as older ones are."""
    broker.env["BROKER_LANDLOCK_ABI"] = request.param
    return int(request.param or 99)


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

    def own_everything(self):
        for top in [self.home, self.elsewhere]:
            for path in [top, *top.rglob("*")]:
                os.lchown(path, ACCOUNT.pw_uid, -1)

    def allow_probe(self, name="probe", *args, **rule):
        return self.daemon.allow(name, sys.executable, self.script, *args, **rule)

    def serve(self, *servers):
        self.own_everything()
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

    def denied(self, *attempts, server="probe"):
        for code in attempts:
            answer = self.tunnel.ask(server, {"code": code})
            assert answer.get("error") in ("EACCES", "EPERM", "EXDEV"), f"{code}: {answer}"


@pytest.fixture
def owner(daemon):
    return Owner(daemon)
