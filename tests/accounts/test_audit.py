"""The audit trail, and what must never be in it or anywhere else."""

import html
import json
import re
import sqlite3
from contextlib import closing

from accounts.people import PASSWORD, Login, OAuthClient, Visitor, audit, new_user, signed_in
from harness import wait_for
from harness.client import Legacy, Modern
from harness.stack import Gateway, web
from harness.world import World


def times(page):
    return re.findall('<time datetime="([^"]*)"', page.text)


def test_a_call_is_recorded_with_who_what_where_and_how_it_ended(world):
    token = world.gateway.admin("token", "create", "--user", "alice", "--label", "ci", "--tool", "mail/echo")
    client = Legacy(world.endpoint("mail"), token)
    client.call("echo")
    client.call("crash")
    done, denied = wait_for(lambda: len(found := audit(world.gateway, "ci", "tools/call")) == 2 and found)
    assert done.pop("duration_ms") > 0 and done.pop("time") <= denied["time"] and done.pop("owner_id")
    assert done == {
        "count": 1,
        "kind": "call",
        "user": "alice",
        "owner": "alice",
        "token": "ci",
        "client": "test",
        "device": "laptop",
        "server": "mail",
        "action": "tools/call",
        "name": "echo",
        "outcome": "ok",
    }
    assert (denied["name"], denied["outcome"]) == ("crash", "denied")
    assert len(times(world.alice.get("/audit", q="CI", show="errors"))) == 1
    assert times(world.alice.get("/audit", q="%")) == []
    metrics = web.get(f"{world.url}/metrics").text
    assert 'broker_calls_total{outcome="denied"} 1\n' in metrics and "broker_devices_connected 1\n" in metrics


def test_a_call_that_reaches_no_server_is_recorded_too(broker):
    world = World(broker, Gateway(broker, "--auto-approve"))
    for name in ["files", "mail", "off"]:
        world.puppet(name, "modern")
    world.ready("files", "mail", "off")
    world.gateway.request_server(world.gateway.device_key("alice", "offline"), "away", "program")
    alice = signed_in(world.gateway, "alice")
    assert alice.post(alice.server_path("off") + "/enabled", enabled="false").status_code == 303
    limits = ["--tool", "mail/echo", "--server", "away", "--server", "off", "--expires", "1d"]
    token = world.gateway.admin("token", "create", "--user", "alice", "--label", "stray", *limits)
    client = Modern(world.endpoint(), token)
    for tool in ["files_echo", "away_echo", "off_echo", "mail_unknown", "unknown"]:
        assert "error" in client.call(tool)
    assert "error" in client.request("prompts/get", name="mail_greet")
    assert "error" in client.request("resources/read", uri="broker://mail/puppet://shared")
    assert Modern(world.endpoint("files"), token).start_call("echo").status == 404
    assert client.start("tools/call", {"name": "mail_echo"}, headers={"Mcp-Name": "other"}).status == 400
    created, *calls = wait_for(lambda: len(found := audit(world.gateway, "stray")) == 10 and found)
    assert created["limits"].startswith("away, mail (echo), off, until 20")
    assert [(call["action"], call["server"], call["name"], call["outcome"]) for call in calls] == [
        ("tools/call", "", "files_echo", "denied"),
        ("tools/call", "away", "away_echo", "unavailable"),
        ("tools/call", "off", "off_echo", "unavailable"),
        ("tools/call", "mail", "mail_unknown", "denied"),
        ("tools/call", "", "unknown", "denied"),
        ("prompts/get", "mail", "mail_greet", "denied"),
        ("resources/read", "mail", "", "denied"),
        ("request", "files", "", "denied"),
        ("tools/call", "", "mail_echo", "denied"),
    ]


def test_failed_sign_ins_and_denied_consents_are_recorded_without_what_was_typed(world):
    for name in ["alice", "my password by mistake"]:
        assert Visitor(world.url).submit("/login", name=name, password="wrong").status_code == 403
    failed = wait_for(lambda: len(found := audit(world.gateway, "user.sign_in", "denied")) == 2 and found)
    assert [(entry["owner"], entry["name"]) for entry in failed] == [
        ("alice", "127.0.0.1"),
        ("", "127.0.0.1"),
    ]
    assert "mistake" not in json.dumps(failed)
    OAuthClient(world.url).authorize(world.alice, {"decision": "deny"})
    [denied] = audit(world.gateway, "client.connect", "denied")
    assert (denied["user"], denied["token"]) == ("alice", "Test client")


def test_pages_chart_and_export_agree_and_only_admins_see_others(world):
    token = world.gateway.admin("token", "create", "--user", "alice", "--label", "many")
    client = Modern(world.endpoint(), token)
    # More than two pages, and too few of each to share an entry.
    tools = [f"{server}_{tool}" for tool in ["echo", "routed", "seen"] for server in ["files", "mail"]] * 19
    for tool in tools:
        client.call(tool)
    wait_for(lambda: len(audit(world.gateway, "many", "tools/call")) == len(tools))
    path, shown = "/audit?q=many+tools/call", []
    assert sum(map(int, re.findall(r"UTC: (\d+) calls", world.alice.get(path).text))) == 2 * len(tools)
    while path:
        page = world.alice.get(html.unescape(path))
        shown += re.findall(r'<code>(\w+)</code>.*?class="where">(\w+)', page.text)
        path = next(iter(re.findall('href="([^"]*)">Older', page.text)), None)
    assert [f"{server}_{tool}" for tool, server in reversed(shown)] == tools

    def exported(visitor):
        return [
            json.loads(line) for line in visitor.get("/audit/export", q="many tools/call").text.splitlines()
        ]

    assert [f"{entry['server']}_{entry['name']}" for entry in exported(world.alice)] == tools
    assert exported(new_user(world.gateway, "--admin")[1]) == exported(world.alice)
    assert exported(new_user(world.gateway)[1]) == []


def test_a_flood_of_alike_calls_is_counted_whole_in_a_few_entries(world):
    token = world.gateway.admin("token", "create", "--user", "alice", "--label", "loop")
    client = Legacy(world.endpoint("mail"), token, version="2025-03-26")
    batch = [
        {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": "echo"}} for n in range(1000)
    ]
    client.http("POST", {"Accept": "application/json"}, json=batch).rest()
    counts = lambda: [entry["count"] for entry in audit(world.gateway, "loop", "tools/call")]  # noqa: E731
    wait_for(lambda: sum(counts()) == 1000)
    page = world.alice.get("/audit", q="loop tools/call").text
    assert len(counts()) < 500 and re.search(r"tools/call, \d+ times", page)
    assert sum(int(n.replace(",", "")) for n in re.findall(r"UTC: ([\d,]+) calls", page)) == 2 * 1000


def test_changes_are_recorded_with_who_made_them_and_outlive_the_user(gateway):
    (user, _), (name, admin) = new_user(gateway), new_user(gateway, "--admin")
    gateway.request_server(gateway.device_key(user, "laptop"), "files", "cat")
    admin.post(admin.server_path("files") + "/remove")
    gateway.admin("user", "remove", user)
    assert [(entry["user"], entry["action"]) for entry in audit(gateway) if entry["owner"] == user] == [
        ("(command line)", "user.add"),
        ("(command line)", "user.link"),
        (user, "user.sign_in"),
        ("(command line)", "token.create"),
        (user, "server.request"),
        (name, "server.remove"),
        ("(command line)", "user.remove"),
    ]


def test_entries_are_deleted_after_their_retention(broker):
    gateway = Gateway(broker, "--audit-days", "7")
    for name in ["old", "recent"]:
        gateway.admin("user", "add", name)
    gateway.kill()
    with closing(sqlite3.connect(gateway.data / "gateway.db")) as database, database:
        for name, days in [("old", 8), ("recent", 6)]:
            age = "UPDATE audit_subjects SET last_at = last_at - ? WHERE search LIKE ?"
            database.execute(age, [days * 86_400_000_000, f"% {name} %"])
        database.execute("UPDATE audit SET at = (SELECT last_at FROM audit_subjects WHERE id = subject)")
    assert len(audit(gateway)) == 2 and len(audit(gateway, "--since", "7d")) == 1
    gateway.start()
    wait_for(lambda: [entry["owner"] for entry in audit(gateway)] == ["recent"])


def test_no_secret_reaches_the_database_the_log_or_a_page(broker):
    gateway = Gateway(broker, "--auto-approve")
    world, planted = World(broker, gateway), ["planted-value", "planted-argument", "planted-typo", PASSWORD]
    script = 'echo "$KEY" | rev >&2; [ -n "$KEY" ] && exit 1; exec cat >/dev/null'
    world.device.add("keyed", "sh", "-c", script, remote_env=["KEY"])
    world.puppet("files", "legacy")
    world.ready("files")

    link = gateway.admin("user", "link", "alice")
    alice = Visitor(gateway.url).follow(link)
    alice.post("/account", password=PASSWORD)
    Visitor(gateway.url).submit("/login", name="planted-typo", password="planted-typo")
    client, login = OAuthClient(gateway.url), Login(gateway.url)
    tokens = client.connect(alice)
    alice.post("/device", code=login.code, decision="confirm")
    Legacy(world.endpoint(), tokens["access_token"]).call("files_echo", text="planted-argument")
    keyed = alice.server_path("keyed")
    assert alice.post(f"{keyed}/values", name="KEY", value="planted-value").status_code == 303
    wait_for(lambda: "planted-value"[::-1] in alice.get(keyed).text, 30)
    assert "planted-value"[::-1] not in new_user(gateway, "--admin")[1].get(keyed).text

    planted += [world.token, world.device.key, tokens["access_token"], *tokens["refresh_token"].split(".")]
    planted += [link.split("=")[1], alice.headers["Cookie"].split("=")[1], login.reply.json()["device_code"]]
    planted += [login.poll()["access_token"]]
    wait_for(lambda: audit(gateway, "tools/call"))
    browser = signed_in(gateway, "alice")
    pages = ["/", "/devices", "/clients", "/audit", "/audit/export", "/account", "/metrics", keyed]
    places = {path: browser.get(path).content for path in pages}
    places |= {file.name: file.read_bytes() for file in [gateway.log, *gateway.data.iterdir()]}
    places["token list"] = gateway.admin("token", "list").encode()
    assert [(place, it) for place, text in places.items() for it in planted if it.encode() in text] == []
    assert b"$argon2id$" in places["gateway.db"] + places["gateway.db-wal"]
