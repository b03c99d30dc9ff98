"""Who can push records out of which log, and what shows when one can't be written."""

import json

from harness import wait_for

FULL = 4 << 20


def events(text):
    return [json.loads(line)["event"] for line in text.splitlines()]


def test_calls_have_a_log_of_their_own(daemon):
    tunnel = daemon.serve(daemon.allow("echo", "exec cat", tools={"allow": []}))
    for number in range(50):
        call = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": "x"}}
        assert tunnel.ask("echo", call)["id"] == number
    wait_for(lambda: daemon.log("calls").count("\n") == 50)
    assert events(daemon.broker.run("ctl", "logs", "--calls").stdout) == ["call"] * 50
    assert events(daemon.log("audit")) == ["launch"]


def test_the_owners_changes_outlast_all_that_a_backend_causes(daemon):
    tunnel = daemon.serve(daemon.allow("echo", "exec cat"))
    daemon.broker.run("ctl", "server", "add", "mine", "--", "cat")
    assert "rule" in events(daemon.log("audit"))
    logs = daemon.broker.home / "logs"
    for number in range(9):
        # In place of the 30,000 refusals that would fill the file.
        with (logs / "audit.log").open("a") as log:
            log.truncate(FULL)
        name = f"s{number}"
        tunnel.want({"server_id": name, "name": name, "command": "cat", "args": [], "enabled": True})
        tunnel.failed()
    assert not any(b'"mine"' in file.read_bytes() for file in logs.glob("audit.log*"))
    assert events(daemon.broker.run("ctl", "logs", "--changes").stdout) == ["rule"]


def test_a_log_that_cannot_be_written_shows_in_status_until_it_can(daemon):
    def status():
        return daemon.broker.run("ctl", "status", check=False)

    daemon.serve(daemon.allow("echo", "exec cat"))
    wait_for(lambda: status().returncode == 0)
    log = daemon.broker.home / "logs/audit.log"
    log.unlink()
    log.mkdir()
    assert status().returncode == 1 and "audit.log can't be written" in status().stdout
    daemon.broker.run("ctl", "server", "restart", "echo")
    assert "audit.log" in daemon.state(lambda state: state["log_error"])["log_error"]
    added = daemon.broker.run("ctl", "server", "add", "mine", "--", "cat")
    assert "audit.log can't be written" in added.stderr

    log.rmdir()
    wait_for(lambda: status().returncode == 0)
    assert [(record["event"], record["lost"]) for record in daemon.audit()] == [("gap", 1)]
