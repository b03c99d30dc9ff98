"""What a device's owner and their AI client do."""

import contextlib
import json
import os
import pty
import re
import select
import shutil
import subprocess
import tomllib
from pathlib import Path

import httpx

from harness import wait_for


class Owner:
    """Calling it runs `broker ctl ARGS`. All that is printed is kept in `said`."""

    def __init__(self, broker):
        self.broker, self.top, self.home = broker, broker.top, broker.home
        self.said = ""
        self.probe = ["python3", str(shutil.copy(Path(__file__).with_name("probe.py"), self.folder("code")))]
        # A test that wants a proxy sets up its own.
        for name in [name for name in broker.env if name.upper().endswith("_PROXY")]:
            del broker.env[name]

    def __call__(self, *args, **options):
        done = self.broker.run("ctl", *args, **options)
        self.said += done.stdout + done.stderr
        return done

    def fails(self, *args, **options):
        """Returns the error."""
        done = self(*args, check=False, **options)
        assert done.returncode != 0, done.stdout
        return done.stderr

    def folder(self, name):
        (self.top / name).mkdir(mode=0o755, parents=True, exist_ok=True)
        return self.top / name

    def rules(self):
        path = self.home / "policy.toml"
        return tomllib.loads(path.read_text()).get("servers", {}) if path.exists() else {}

    def secrets(self):
        return json.loads((self.home / "state/secrets.json").read_text())["servers"]

    def config(self):
        return tomllib.loads((self.home / "config.toml").read_text())

    def status(self, **options):
        return json.loads(self("status", "--json", check=False, **options).stdout)

    def connection_becomes(self, state):
        wait_for(lambda: self.status()["connection_state"] == state, 30)

    def log_in(self, gateway, user):
        command = ["ctl", "login", "--backend", gateway.url, "--no-open", "--device-label", "laptop"]
        login = self.broker.start(*command, stdout=subprocess.PIPE, text=True)
        code = re.search(r"Confirm the code (\S+) at", login.stdout.readline())[1]
        gateway.admin("device", "approve", code, "--user", user)
        self.said += login.communicate(timeout=60)[0]
        assert login.returncode == 0

    def start_daemon(self):
        return self.broker.start("ctl", "run", log=self.top / "daemon.out")

    @contextlib.contextmanager
    def at_terminal(self, *args, **options):
        """Starts `broker ctl ARGS` on a terminal of its own."""
        ours, theirs = pty.openpty()
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        command = ["setsid", "--ctty", self.broker.program, "ctl", *args]
        process = self.broker.launch(command, env={"TERM": "xterm"}, **streams, **options)
        try:
            yield Terminal(process, ours)
        finally:
            os.close(ours)
            os.close(theirs)


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self.descriptor, self.screen = process, descriptor, ""

    def shows(self, text):
        while text not in self.screen:
            assert select.select([self.descriptor], [], [], 30)[0], self.screen
            self.screen += os.read(self.descriptor, 65536).decode(errors="replace")

    def type(self, line):
        os.write(self.descriptor, f"{line}\n".encode())


def call(gateway, token, server, **arguments):
    """The probe's report, by way of the gateway. None if the call fails."""
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    with httpx.Client(headers=headers, trust_env=False, verify=False) as client:

        def ask(method, params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            reply = client.post(f"{gateway.url}/mcp/{server}", json=request, timeout=30)
            if session := reply.headers.get("mcp-session-id"):
                client.headers["Mcp-Session-Id"] = session
            return (
                json.loads(re.findall(r"\{.*\}", reply.text)[-1]).get("result") if reply.is_success else None
            )

        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        result = ask("initialize", hello) and ask("tools/call", {"name": "report", "arguments": arguments})
    return json.loads(result["content"][0]["text"]) if result and not result.get("isError") else None
