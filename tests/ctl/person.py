"""An ordinary account with a home folder of its own, whose services the test starts itself."""

import json
import re
import shlex

from ctl.owner import Owner
from harness import wait_for
from harness.stdio import AS_ACCOUNT, hand_over


def read_unit(path):
    """Each key's words."""
    unit = {}
    for key, value in re.findall(r"^(\w+)=(.*)$", path.read_text(), re.M):
        unit.setdefault(key, []).extend(shlex.split(value.replace("%%", "%").replace("$$", "$")))
    return unit


class Person(Owner):
    """`account_home` is the account's HOME. `home` is broker's settings folder in it."""

    def __init__(self, broker):
        super().__init__(broker)
        self.account_home = hand_over(self.folder("home"))
        self.home = self.account_home / ".config/broker"
        self.state = self.account_home / ".local/state/broker"
        # This stands in for systemctl, so that nothing is loaded into the machine's own init.
        systemctl = self.folder("fake") / "systemctl"
        systemctl.write_text('#!/bin/sh\necho "$@" >> "$HOME/asked"\n')
        systemctl.chmod(0o755)
        # `install` would save the rest in broker's folder, which a new account doesn't have.
        broker.env = {"PATH": f"{systemctl.parent}:{broker.env['PATH']}", "HOME": str(self.account_home)}

    def __call__(self, *args, **options):
        return super().__call__(*args, **{"cwd": self.account_home, **AS_ACCOUNT, **options})

    def at_terminal(self, *args):
        return super().at_terminal(*args, cwd=self.account_home, **AS_ACCOUNT)

    def write(self, name, content):
        """Writes bytes, text or JSON to a file in the account's home."""
        path = self.account_home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=2)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        hand_over(self.account_home)
        return path

    def files(self):
        """The content and mode of everything in the account's home but broker's own files and its service."""
        own = [self.home, self.account_home / ".local", self.account_home / ".config/systemd"]
        return {
            str(path.relative_to(self.account_home)): (
                path.is_file() and path.read_bytes(),
                path.stat().st_mode,
            )
            for path in self.account_home.rglob("*")
            if not any(map(path.is_relative_to, own)) and path.name not in ["asked", ".config"]
        }

    def install_local(self):
        """Installs the service and starts it, with nothing but what its unit gives it. Returns its URL."""
        self("install", "--local", "--listen", "127.0.0.1:0")
        unit = read_unit(self.account_home / ".config/systemd/user/broker-up.service")
        command = ["/usr/bin/env", "-i", *unit["Environment"], *unit["ExecStart"]]
        self.service = self.broker.launch(command, cwd="/", log=self.top / "service.out", **AS_ACCOUNT)
        wait_for(lambda: self.status()["local"]["connection_state"] == "connected", 60)
        return self.status()["url"]
