"""Devices' logins and their requests for servers."""

import json
import re
import sqlite3
from contextlib import closing

from accounts.people import Login, hidden_fields, new_user
from harness.stack import bearer, web


def call(gateway, key, method, path, **body):
    return web.request(method, f"{gateway.url}/api/v1/{path}", headers=bearer(key), json=body or None)


def log_in(gateway, user, **facts):
    login = Login(gateway.url, **facts)
    gateway.admin("device", "approve", login.code.lower().replace("-", " "), "--user", user)
    return login.poll()


def states(gateway, user):
    servers = json.loads(gateway.admin("server", "list", "--json", "--user", user))
    return {server["name"]: server["state"] for server in servers}


def test_a_login_needs_a_confirmation_and_the_verifier_and_works_once(gateway):
    (_, browser), login = new_user(gateway), Login(gateway.url, device_label="My Mac\x1b[2J")
    assert login.poll()["error"] == "authorization_pending"
    page = login.reply.json()["verification_uri_complete"].removeprefix(gateway.url)
    assert browser.submit(page, decision="confirm").status_code == 303
    assert new_user(gateway)[1].post("/device", code=login.code, decision="confirm").status_code == 404
    assert login.poll(code_verifier="x" * 43)["error"] == "expired_token"
    granted = login.poll()
    assert granted["device_id"].startswith("my-mac") and "tunnel:connect" in granted["scope"]
    assert login.poll()["error"] == "expired_token"
    assert "\x1b" not in gateway.admin("device", "list")

    key = granted["access_token"]
    assert call(gateway, key, "GET", "client/servers").json()["items"] == []
    assert call(gateway, key, "POST", "auth/device/revoke").is_success
    assert call(gateway, key, "GET", "client/servers").status_code == 401


def test_a_denied_login_says_so(gateway):
    login = Login(gateway.url)
    new_user(gateway)[1].post("/device", code=login.code, decision="deny")
    assert login.poll()["error"] == "access_denied"


def test_an_installation_keeps_its_device_and_a_namesake_gets_another(gateway):
    (user, _), (other, _) = new_user(gateway), new_user(gateway)
    first = log_in(gateway, user)
    gateway.request_server(first["access_token"], "files", "cat")
    installation = {"client_installation_id": first["client_installation_id"]}
    again = log_in(gateway, user, device_label="Renamed", **installation)
    assert [again["device_id"], log_in(gateway, user)["device_id"]] == ["laptop", "laptop-2"]
    assert call(gateway, first["access_token"], "GET", "servers").status_code == 401
    assert len(call(gateway, again["access_token"], "GET", "servers").json()["pending"]) == 1
    claimed = log_in(gateway, other, **installation)
    assert call(gateway, claimed["access_token"], "GET", "servers").json()["pending"] == []
    assert claimed["client_installation_id"] != first["client_installation_id"]


def test_a_request_waits_for_an_admin_and_again_when_its_command_changes(gateway):
    user, _ = new_user(gateway)
    key = gateway.device_key(user, "laptop")

    def request(*args):
        body = {"name": "files", "command": "cat", "args": args}
        return call(gateway, key, "POST", "client/mcp-requests", **body).json()["auto_approved"]

    assert request("a") is False and states(gateway, user) == {"files": "pending"}
    assert gateway.admin("server", "approve", "files", "--user", user) == "Approved files: cat a"
    [item] = call(gateway, key, "GET", "servers?page=1&per_page=200").json()["items"]
    assert (item["name"], item["device_id"], item["transport_type"]) == ("files", "laptop", "stdio_tunnel")
    assert call(gateway, key, "GET", "servers?page=2&per_page=200").json()["items"] == []
    assert call(gateway, key, "DELETE", "client/mcp-requests/files").status_code == 404
    assert request("a") is True
    assert request("b") is False and states(gateway, user) == {"files": "pending"}
    assert call(gateway, key, "DELETE", "client/mcp-requests/files").is_success
    request("c")
    assert call(gateway, gateway.device_key(user, "other"), "DELETE", "servers/files").status_code == 404
    assert call(gateway, key, "DELETE", "servers/files").is_success and states(gateway, user) == {}


def test_a_declined_change_is_undone_and_an_approved_one_leaves_nothing_of_the_old_command(gateway):
    user, _ = new_user(gateway)
    key = gateway.device_key(user, "laptop")

    def decide(verb, *requests):
        for arg in requests:
            gateway.request_server(key, "files", "cat", arg)
        gateway.admin("server", verb, "files", "--user", user)
        servers = json.loads(gateway.admin("server", "list", "--json", "--user", user))
        return [(server["command"], server["state"]) for server in servers]

    assert decide("decline", "first") == []
    assert decide("approve", "bygone") == decide("decline", "a", "b") == [("cat bygone", "approved")]
    assert decide("approve", "c") == [("cat c", "approved")]
    with closing(sqlite3.connect(gateway.data / "gateway.db")) as database:
        assert "bygone" not in str(database.execute("SELECT * FROM servers").fetchall())


def test_an_admin_approves_only_the_command_that_was_shown(gateway):
    (user, _), (_, admin) = new_user(gateway), new_user(gateway, "--admin")
    key = gateway.device_key(user, "laptop")
    gateway.request_server(key, "swapped", "cat")
    server = admin.server_path("swapped")
    shown = hidden_fields(admin.get(server))
    gateway.request_server(key, "swapped", "rm")
    assert admin.post(f"{server}/approve", **shown).status_code == 400
    assert states(gateway, user) == {"swapped": "pending"}
    admin.post(f"{server}/approve", **hidden_fields(admin.get(server)))
    assert states(gateway, user) == {"swapped": "approved"}


def test_servers_are_added_disabled_and_removed_on_the_dashboard(gateway):
    user, browser = new_user(gateway)
    gateway.device_key(user, "laptop")
    form = {"device": "laptop", "name": "notes", "command": "cat", "args": "-n\r\na b\r\n"}
    server = browser.post("/servers/new", **form).headers["location"]
    assert browser.post("/servers/new", **form).status_code == 400
    assert states(gateway, user) == {"notes": "pending"}
    assert gateway.admin("server", "approve", "notes").endswith("cat -n 'a b'")
    browser.post(f"{server}/enabled", enabled="false")
    assert states(gateway, user) == {"notes": "disabled"}
    assert "offline" in browser.post(f"{server}/values", name="KEY", value="v").text
    browser.post(f"{server}/remove")
    assert states(gateway, user) == {}


def test_bad_requests_and_unclear_commands_are_explained(gateway):
    keys = [gateway.device_key(new_user(gateway)[0], "twin") for _ in range(2)]
    for wrong in [{"name": "a b"}, {"command": ""}, {"args": "x"}, {"args": ["\0"]}]:
        reply = call(gateway, keys[0], "POST", "mcp-requests", **{"name": "a", "command": "cat", **wrong})
        assert (reply.status_code, reply.json()["error"]) == (400, "invalid_request"), wrong
    assert call(gateway, keys[0], "POST", "mcp-requests", name="a", command="x" * 300_000).status_code == 413
    assert Login(gateway.url, code_challenge_method="plain").reply.status_code == 400
    refused = gateway.broker.run("gateway", *gateway.storage, "device", "remove", "twin", check=False)
    assert refused.returncode == 1 and re.search("2 devices.*--user", refused.stderr)
