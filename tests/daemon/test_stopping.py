"""The owner can always stop a server, and a policy that can't be trusted only narrows what runs."""

import json
import subprocess

import psutil
import pytest

from harness import running, wait_for
from harness.backend import all_end, write_policy
from harness.stdio import USER

# Only SIGKILL ends it, so a command that didn't wait would return while it runs.
STUBBORN = "trap '' TERM; while :; do sleep 1; done"
FAULTS = {
    "syntax": lambda policy: policy.write_text(policy.read_text() + "network = maybe\n"),
    "file mode": lambda policy: policy.chmod(0o666),
    "folder mode": lambda policy: policy.parent.chmod(0o777),
}


def server_state(daemon, name, condition=bool):
    def find(state):
        return next((it for it in state["servers"] if it["name"] == name and condition(it)), None)

    return find(daemon.state(find))


def process_of(daemon, name):
    return psutil.Process(server_state(daemon, name, lambda server: server["pid"])["pid"])


def status(daemon):
    return daemon.broker.run("ctl", "status", check=False)


@pytest.mark.parametrize("command", ["remove", "disable"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_server_has_stopped_when_ctl_returns_and_stays_so(daemon, fault, command):
    script = STUBBORN if fault == "file mode" else "exec cat"
    daemon.serve(daemon.allow("gone", script), daemon.allow("other", "exec cat"))
    gone, other = process_of(daemon, "gone"), process_of(daemon, "other")
    policy = daemon.broker.home / "policy.toml"
    FAULTS[fault](policy)
    daemon.state(lambda state: state["policy_error"])

    daemon.broker.run("ctl", "server", command, "gone")
    assert not running(gone) and running(other)
    assert status(daemon).returncode == 1

    if fault == "syntax":
        write_policy(daemon.broker, daemon.rules)
    else:
        (policy if fault == "file mode" else policy.parent).chmod(0o755)
    daemon.state(lambda state: not state["policy_error"])
    assert server_state(daemon, "gone")["confinement"] is None and running(other)


def test_a_disabled_server_is_no_fault_and_runs_again_once_enabled(daemon):
    daemon.serve(daemon.allow("echo", "exec cat"))
    daemon.broker.run("ctl", "server", "disable", "echo")
    assert "enabled = false" in (daemon.broker.home / "policy.toml").read_text()
    state = server_state(daemon, "echo", lambda server: server["disabled"] and server["last_error"])
    assert "server enable echo" in state["last_error"] and not state["awaits_approval"]
    assert status(daemon).returncode == 0 and "disabled" in status(daemon).stdout
    daemon.broker.run("ctl", "server", "enable", "echo")
    assert running(process_of(daemon, "echo"))


def test_a_mistyped_name_is_no_success_and_enable_lifts_a_stop_mark(daemon):
    daemon.serve(daemon.allow("echo", "exec cat"))
    FAULTS["syntax"](daemon.broker.home / "policy.toml")
    assert daemon.broker.run("ctl", "server", "remove", "ehco", check=False).returncode == 1
    assert "Mend the file" in daemon.broker.run("ctl", "server", "disable", "echo").stderr
    write_policy(daemon.broker, daemon.rules)
    daemon.broker.run("ctl", "server", "update", "echo", "--env", "MODE=b")
    server_state(daemon, "echo", lambda server: server["disabled"])
    assert "disabled" in daemon.broker.run("stdio", "--server", "echo", *USER, check=False).stderr
    daemon.broker.run("ctl", "server", "enable", "echo")
    assert running(process_of(daemon, "echo"))


def test_an_edit_of_an_untrusted_policy_stops_servers_and_starts_none(daemon):
    servers = [daemon.allow(name, "exec cat") for name in ["dropped", "changed", "kept"]]
    tunnel = daemon.serve(*servers)
    dropped, changed, kept = [process_of(daemon, server["name"]) for server in servers]
    daemon.broker.home.chmod(0o777)
    del daemon.rules["dropped"]
    daemon.rules["changed"]["sandbox"] = False
    tunnel.want(daemon.allow("new", "exec cat"))
    all_end([dropped, changed])
    for name in ["dropped", "changed", "new"]:
        assert server_state(daemon, name, lambda server: server["last_error"])["confinement"] is None
    assert running(kept)


@pytest.mark.parametrize("change", [["disable", "echo"], ["grant", "echo", "--no-network"]])
def test_a_server_on_stdio_stops_when_its_rule_is_disabled_or_changed(daemon, change):
    daemon.allow("echo", "echo '{}'; exec sleep 600")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = daemon.broker.start("stdio", "--server", "echo", *USER, **pipes)
    assert json.loads(process.stdout.readline()) == {}
    family = process.children(recursive=True)
    daemon.broker.run("ctl", "server", *change)
    wait_for(lambda: process.poll() is not None)
    all_end(family)
