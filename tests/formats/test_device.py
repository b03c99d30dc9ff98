"""A device that is upgraded keeps its login, rules, secrets, values, pins, pending requests and logs."""

import json
import socket
import tomllib

import pytest

from formats.machine import UP_COMMAND, UP_ENV
from formats.samples import KNOWN, SAMPLES, Sqlite, restore
from harness import needs_root, wait_for
from harness.client import Legacy, value
from harness.stack import bearer, web

TOKEN = KNOWN["token"]


@pytest.fixture
def online(device):
    """The device is connected. Only network.toml tells it the way to the gateway, and which CA to trust."""
    Sqlite(device.broker)
    device.broker.enter_context(socket.create_server(f"{device.top}/agent.sock", family=socket.AF_UNIX))
    (device.top / "agent.sock").chmod(0o666)
    device.start_gateway()
    device.start_daemon()
    return device


def attempt(client, expression):
    return value(client.call("report", attempt=expression))["outcome"]


def test_a_rule_gives_its_server_the_same_secrets_variables_and_grants(online):
    notes, top = online.client(TOKEN, "notes"), online.top
    report = value(notes.call("report"))
    assert report["args"] == ["postgres://app:sample-password@db.example/app"]
    assert report["cwd"] == f"{top}/notes"
    variables = {
        "MODE": "plain",
        "API_TOKEN": "sample-api-token",
        "NO_PROXY": "inside.example",
        "NPM_CONFIG_REGISTRY": "https://npm.example/",
    }
    assert variables.items() <= report["env"].items()
    assert attempt(notes, f"open('{top}/notes/new', 'w').write(open('{top}/shelf/file').read())") == 5
    assert attempt(notes, f"open('{top}/shelf/file', 'a')") == "PermissionError"
    assert attempt(notes, f"open('{top}/private/file')") == "PermissionError"
    connect = f"socket.create_connection(('127.0.0.1', {online.proxy.server_port})).close()"
    assert attempt(notes, connect) == "PermissionError"
    assert attempt(online.client(TOKEN, "unconfined"), f"open('{top}/private/file').read()") == "private"


def test_a_rule_that_relied_on_loopback_has_it_again_after_the_changelogs_step(online):
    port = online.proxy.server_port
    connect = f"socket.create_connection(('127.0.0.1', {port})).close()"
    assert attempt(online.client(TOKEN, "remote"), connect) == "PermissionError"

    def pid():
        return next(server["pid"] for server in online.status()["servers"] if server["name"] == "remote")

    before = wait_for(pid)
    online.ctl("server", "grant", "remote", "--host", f"localhost:{port}")
    wait_for(lambda: pid() != before)
    assert attempt(online.client(TOKEN, "remote"), connect) is None


def test_a_named_socket_is_open_to_its_server(online):
    connect = f"socket.socket(socket.AF_UNIX).connect('{online.top}/agent.sock')"
    assert attempt(online.client(TOKEN, "agent"), connect) is None
    assert attempt(online.client(TOKEN, "remote"), connect) == "PermissionError"


def test_the_backends_values_fill_the_placeholders(online):
    report = value(online.client(TOKEN, "remote").call("report"))
    assert report["args"] == [f"{online.top}/projects/é", "low", "a b"]
    assert report["env"]["REGION"] == "north"


@pytest.mark.parametrize(("placeholder", "text"), [("DIR", "/etc"), ("LEVEL", "extreme")])
def test_a_placeholder_keeps_its_limit(online, placeholder, text):
    online.gateway.ready(TOKEN, "remote")
    admin = online.visitor(KNOWN["cookie"])
    page = admin.server_path("remote")
    refused = admin.post(f"{page}/values", name=f"{{{placeholder}}}", value=text)
    assert refused.status_code == 400 and f"the value for {{{placeholder}}} must be" in refused.text
    assert text not in value(online.client(TOKEN, "remote").call("report"))["args"]


def test_a_pending_request_is_approved_and_runs_with_the_values_sent_for_it(device):
    # No daemon runs yet, so the request can only have come from pending.json.
    review = device.pending()["waiting"]["review"]
    assert "sample-server '{TEXT}'" in review and "REGION" in review
    device.approve("waiting")
    Sqlite(device.broker)
    device.start_gateway()
    device.start_daemon()
    report = value(device.client(TOKEN, "waiting").call("report"))
    assert (report["args"], report["env"]["REGION"]) == (["c d"], "south")


def test_a_withheld_tool_stays_withheld_until_it_is_approved(online):
    review = online.pending()["pinned"]["review"]
    assert '-   "description": "First"' in review and '+   "description": "Second"' in review
    client = online.client(TOKEN, "pinned")
    assert client.names() == ["report"]
    assert "error" in client.call("changing")
    online.approve("pinned")
    # The approval restarts the server, and a listing in that moment fails.
    wait_for(lambda: "changing" in str(client.request("tools/list").get("result")), 60)
    # The server also lists `denied` and `unlisted`, which the rule's `deny` and `allow` keep out.
    assert client.names() == ["report", "changing"]
    assert "result" in client.call("changing")


def test_a_pin_blocks_a_tool_that_changed_since_the_recording(device):
    device.describe_tools(report="Third")
    Sqlite(device.broker)
    device.start_gateway()
    device.start_daemon()
    client = device.client(TOKEN, "pinned")
    assert client.names() == ["changing"]
    assert "error" in client.call("report")


def test_an_edit_keeps_the_rest_of_the_policy_and_of_the_secrets(device):
    policy, secrets = device.home / "policy.toml", device.home / "state/secrets.json"
    before, kept = policy.read_text(), json.loads(secrets.read_text())["servers"]
    device.ctl("server", "add", "new", "--env", "API_KEY=added", "--", "sample-server", check=False)
    assert policy.read_text().startswith(before) and "new" in tomllib.loads(policy.read_text())["servers"]
    assert json.loads(secrets.read_text())["servers"] == {**kept, "new": {"API_KEY": "added"}}


def test_the_last_daemons_state_and_logs_are_read_and_carried_on(device):
    state, audit = device.home / "state.json", (SAMPLES / "device/logs/audit.log").read_text()
    generation = json.loads(state.read_text())["generation"]
    status = device.status()
    assert (status["connection_state"], status["generation"]) == ("stopped", generation)
    assert "connected to https://gateway.example" in device.ctl("logs")
    assert "the sample server has started" in device.ctl("logs", "notes")

    Sqlite(device.broker)
    device.start_gateway()
    device.start_daemon()
    device.gateway.ready(TOKEN, "notes")
    assert json.loads(state.read_text())["generation"] > generation
    assert device.ctl("logs", "--audit").startswith(audit)
    assert '"launch"' in device.ctl("logs", "--audit").removeprefix(audit)


def test_a_device_with_an_api_key_connects(machine):
    restore(machine, "device-with-api-key", machine.home)
    machine.broker.env |= machine.network
    Sqlite(machine.broker)
    machine.start_gateway()
    machine.start_daemon()
    assert machine.status()["device_id"] == "desktop"
    assert [row["name"] for row in json.loads(machine.ctl("server", "list", "--json"))] == ["unapproved"]


@needs_root
def test_a_hardened_install_keeps_its_accounts(broker):
    (broker.home / "accounts.toml").write_bytes((SAMPLES / "hardened/accounts.toml").read_bytes())
    broker.run("ctl", "install", "--hardened", "--output", "units", "--prepare")
    assert "\nUser=daemon\n" in (broker.top / "units/broker-spawner.service").read_text()
    assert "\nUser=bin\n" in (broker.top / "units/broker-tunneld.service").read_text()
    assert ((broker.home / "state").owner(), (broker.home / "config.toml").owner()) == ("daemon", "bin")


def test_up_keeps_its_token_and_rule_but_not_the_command_of_a_run_that_crashed(machine):
    restore(machine, "up", machine.home)
    token, key = (machine.home / "state/gateway" / name for name in ["client-token", "device-key"])
    before = {"token": token.read_text(), "key": key.read_text()}
    _, served = machine.up()
    assert {"token": served["token"], "key": key.read_text()} == before
    assert "Mem" in str(Legacy(served["url"], before["token"]).call("host_memory_usage")["result"])
    status = web.get(served["url"].replace("/mcp", "/api/v1/status"), headers=bearer(before["token"]))
    assert [server["name"] for server in status.json()["servers"]] == ["host"]


def test_up_saves_its_command_as_it_did_and_serves_it_from_that_file(machine):
    restore(machine, "up", machine.home)
    saved = machine.home / "state/guest.json"
    recorded = json.loads(saved.read_text())
    saved.unlink()
    _, served = machine.up(*UP_COMMAND, env=UP_ENV)
    written = json.loads(saved.read_text())
    # A later release may give a rule more keys.
    assert recorded.pop("rule").items() <= written.pop("rule").items() and written == recorded
    report = value(Legacy(served["url"], served["token"]).call("guest_report"))
    assert (report["args"], report["env"]["API_TOKEN"]) == (["--flag"], UP_ENV["API_TOKEN"])
