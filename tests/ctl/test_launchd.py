"""The jobs that `install` writes for launchd serve a call: started by this test, and by launchd itself."""

import os
import plistlib

import pytest

from ctl.owner import call
from harness import wait_for
from harness.stack import Gateway


class StandIn:
    """Starts each job as launchd would: in /, with its own variables, and launchd's PATH and limit."""

    def __init__(self, ctl):
        self.ctl, self.commands, self.jobs = ctl, [], []

    def install(self):
        self.ctl("install", "--target", "launchd", "--output", "jobs")
        for file in sorted(self.ctl.top.glob("jobs/*.plist")):
            job = plistlib.loads(file.read_bytes())
            variables = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", **job["EnvironmentVariables"]}
            settings = [f"{name}={value}" for name, value in variables.items()]
            limited = ["/bin/sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh"]
            self.commands.append([*limited, "/usr/bin/env", "-i", *settings, *job["ProgramArguments"]])
        self.jobs = [self.ctl.broker.launch(command, cwd="/") for command in self.commands]

    def keep_alive(self):
        for index, job in enumerate(self.jobs):
            if job.poll() is not None:
                self.jobs[index] = self.ctl.broker.launch(self.commands[index], cwd="/")

    def uninstall(self):
        for job in self.jobs:
            job.terminate()
            job.wait(30)


class Launchd:
    def __init__(self, ctl):
        self.ctl = ctl

    def install(self):
        self.ctl.broker.callback(self.ctl, "uninstall", check=False)
        self.ctl("install")
        # The second time it has to replace jobs that are loaded.
        self.ctl("install")
        assert self.ctl.status()["service"] == "user"

    def keep_alive(self):
        """launchd sees to that."""

    def uninstall(self):
        self.ctl("uninstall")
        assert not list(self.ctl.top.glob("Library/LaunchAgents/*"))


on_a_spare_mac = pytest.mark.skipif(
    os.uname().sysname != "Darwin" or not os.environ.get("BROKER_TEST_LAUNCHD"),
    reason="it would replace your own jobs, so it needs macOS and BROKER_TEST_LAUNCHD=1",
)


@pytest.mark.parametrize("kind", [StandIn, pytest.param(Launchd, marks=on_a_spare_mac)])
def test_jobs_installed_before_a_login_serve_after_it_and_stop(ctl, kind):
    gateway, manager = Gateway(ctl.broker, "--auto-approve"), kind(ctl)
    token, key = gateway.add_user("ann"), gateway.device_key("ann", "laptop")
    manager.install()
    # Only a tunneld that has got through its confinement says this.
    wait_for(lambda: "broker ctl login" in (ctl.status()["last_error"] or ""), 30)

    ctl("login", "--backend", gateway.url, "--api-key", key, "--device-id", "laptop")
    ctl("server", "add", "p", "--", *ctl.probe)

    def report():
        # tunneld ends when it needs a fresh start, as it does after a login.
        manager.keep_alive()
        return call(gateway, token, "p", path=str(ctl.home / "config.toml"))

    assert wait_for(report, 60)["text"] == "PermissionError"
    manager.uninstall()
    wait_for(lambda: not ctl.status()["running"])


def test_launchds_256_descriptors_are_no_limit_on_servers(ctl, daemon):
    servers = [daemon.allow(f"s{number}", "/bin/cat", "-") for number in range(140)]
    (ctl.home / "config.toml").write_text(f'backend_url = "{daemon.url}"\napi_key = "k"\n')
    StandIn(ctl).install()
    tunnel = daemon.accept(*servers)
    for name in [tunnel.started() for _ in servers]:
        assert tunnel.ask(name, {"id": 1}) == {"id": 1}
