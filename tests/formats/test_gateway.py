"""A gateway that is upgraded honours all that it handed out, on SQLite and on PostgreSQL."""

import json
import sqlite3
from contextlib import closing

from accounts.mock_provider import MockProvider, signed
from accounts.people import PASSWORD, OAuthClient, Visitor, accepts, audit
from formats.samples import KNOWN, SAMPLES, Sqlite
from harness import wait_for
from harness.client import Client, Legacy, value
from harness.cluster import Postgres
from harness.sso import RULES, client_options
from harness.stack import Gateway, bearer, web

TOKEN = KNOWN["token"]


def test_the_sample_has_rows_in_every_table(database):
    tables = database.tables()
    assert len(tables) == 17
    assert [table for table in tables if database.column(f"SELECT count(*) FROM {table}") == ["0"]] == []


def test_tokens_grants_and_sessions_reach_the_devices_servers(device, database):
    gateway = device.start_gateway(database.url)
    device.start_daemon()
    gateway.ready(TOKEN, "notes", "remote")
    merged = f"{gateway.url}/mcp"
    assert value(Legacy(merged, TOKEN).call("remote_report"))["env"]["REGION"] == "north"

    session = Client(f"{merged}/notes", TOKEN)
    session.headers = KNOWN["mcp_session"]
    assert value(session.call("report"))["env"]["MODE"] == "plain"

    grant, client = KNOWN["oauth"], OAuthClient(gateway.url)
    client.id = grant["client_id"]
    assert client.refresh(grant["refresh_token"], client_secret="wrong")["error"] == "invalid_client"
    for token in [KNOWN["limited_token"], grant["access_token"]]:
        assert Legacy(merged, token).names() == ["notes_report"]
    renewed = client.refresh(grant["refresh_token"], client_secret=grant["client_secret"])
    limited = Legacy(merged, renewed["access_token"])
    assert "result" in limited.call("notes_report") and "error" in limited.call("remote_report")


def test_limits_stay_with_their_servers_and_a_name_that_was_left_over_passes_to_none(machine, database):
    for table in ["tokens", "grants"]:
        left_over = """REPLACE(limits, '{', '{"gone":null,')"""
        database.execute(f"UPDATE {table} SET limits = {left_over} WHERE limits IS NOT NULL;")
    gateway = machine.start_gateway(database.url)
    limited = [KNOWN["limited_token"], KNOWN["oauth"]["access_token"]]

    def covered(token):
        """No device is online, so a call to a server that the token covers fails for that reason."""
        client = Legacy(f"{gateway.url}/mcp", token)
        errors = {name: client.call(f"{name}_report")["error"]["message"] for name in ["notes", "gone"]}
        return [name for name, error in errors.items() if "offline" in error]

    key = gateway.device_key("admin", "another")
    gateway.request_server(key, "gone", "cat")
    gateway.admin("server", "approve", "gone")
    wait_for(lambda: "gone" in gateway.servers(TOKEN))
    assert [covered(token) for token in limited] == [["notes"], ["notes"]]

    gateway.admin("server", "remove", "notes")
    gateway.request_server(key, "notes", "cat")
    gateway.admin("server", "approve", "notes")
    wait_for(lambda: gateway.servers(TOKEN).get("notes", {}).get("device") == "another")
    assert [covered(token) for token in [*limited, TOKEN]] == [[], [], ["notes", "gone"]]


def test_a_share_with_an_account_that_was_named_everyone_is_for_it_alone(machine, database):
    database.execute("UPDATE users SET name = 'Everyone' WHERE name = 'member';")
    gateway = machine.start_gateway(database.url)
    gateway.admin("server", "share", "notes", "--with", "Everyone")
    listed = gateway.admin("server", "list")
    assert "Everyone" in listed and "everyone" not in listed


def test_its_servers_can_be_shared_and_its_devices_use_the_catalog(machine, database):
    gateway = machine.start_gateway(database.url)
    token = gateway.admin("token", "create", "--user", "member")
    gateway.admin("server", "share", "notes", "--with", "everyone")
    gateway.admin("server", "share", "notes", "--with", "member", "--tool", "report")
    wait_for(lambda: "admin--notes" in gateway.servers(token))
    assert "everyone, member (report)" in gateway.admin("server", "list")
    for whom in ["member", "everyone"]:
        gateway.admin("server", "unshare", "notes", "--with", whom)
    wait_for(lambda: "admin--notes" not in gateway.servers(token))

    gateway.admin("catalog", "add", "listed", "--", "cat")
    key = bearer(KNOWN["member_key"])
    [entry] = web.get(f"{gateway.url}/api/v1/catalog", headers=key).json()["entries"]
    body = {"name": "listed", "command": "cat", "catalog": entry}
    assert web.post(f"{gateway.url}/api/v1/mcp-requests", json=body, headers=key).json()["auto_approved"]


def test_a_running_server_is_taken_up_by_its_stored_handshake(device, database):
    gateway = device.start_gateway(database.url)
    device.start_daemon()
    gateway.ready(TOKEN, "notes")
    gateway.kill()
    database.restore()
    gateway.start()
    methods = value(device.client(TOKEN, "notes").call("report"))["methods"]
    # The sample also says which era the server is of, which saves probing for that.
    assert methods.count("initialize") == 1 and "server/discover" not in methods


def test_passwords_cookies_and_links_sign_in(machine, database):
    gateway = machine.start_gateway(database.url)
    admin = Visitor(gateway.url)
    assert admin.submit("/login", name="admin", password="wrong password").status_code == 403
    admin.submit("/login", name="admin", password=PASSWORD)
    assert admin.get("/people").status_code == 200
    assert "notes (report)" in machine.visitor(KNOWN["cookie"]).get("/clients").text

    member = Visitor(gateway.url).follow(KNOWN["member_link"])
    invited = Visitor(gateway.url).follow(KNOWN["invitation"], name="invited", password=PASSWORD)
    for visitor in [member, invited]:
        assert visitor.is_signed_in() and visitor.get("/people").status_code == 403


def test_single_sign_on_is_added_without_handing_over_an_account(machine, database):
    mock = MockProvider(machine.broker)
    gateway = Gateway(machine.broker, *client_options(mock.issuer), *RULES, database=database.url)
    visitor = Visitor(gateway.url)
    state, claims = mock.begin(visitor, "admin")
    mock.finish(visitor, state, signed(claims, mock.key))
    assert "<strong>admin-2</strong> (member)" in visitor.get("/account").text
    assert accepts(f"{gateway.url}/mcp", TOKEN)


def test_a_login_and_a_request_that_were_waiting_can_be_approved(machine, database):
    gateway = machine.start_gateway(database.url)
    gateway.admin("device", "approve", KNOWN["user_code"], "--user", "member")
    granted = web.post(f"{gateway.url}/api/v1/auth/device/token", json=KNOWN["device_proof"]).json()
    assert granted["device_id"] == "tablet"

    def states():
        return {row["name"]: row["state"] for row in json.loads(gateway.admin("server", "list", "--json"))}

    approved = dict.fromkeys(["notes", "unconfined", "agent", "pinned", "remote", "waiting"], "approved")
    assert states() == {**approved, "disabled": "disabled", "unapproved": "pending"}
    gateway.admin("server", "approve", "unapproved")
    servers = web.get(f"{gateway.url}/api/v1/servers", headers=bearer(KNOWN["member_key"])).json()["items"]
    assert [server["name"] for server in servers] == ["unapproved"]


def test_the_audit_trail_is_searched_and_added_to(machine, database):
    gateway = machine.start_gateway(database.url)
    [call] = audit(gateway, "tools/call", "remote")
    assert (call["user"], call["token"], call["name"], call["outcome"]) == ("admin", "editor", "report", "ok")
    found = machine.visitor(KNOWN["cookie"]).get("/audit", q="remote_report", server="remote").text
    assert found.count("<time") == 1 and "Calls found</span><strong>1<" in found
    before = audit(gateway)
    gateway.admin("user", "add", "another")
    added = [(entry["action"], entry["owner"]) for entry in audit(gateway) if entry not in before]
    assert added == [("user.add", "another")]


def test_the_sqlite_sample_moves_to_postgresql(device):
    Sqlite(device.broker)
    url = Postgres(device.broker).url
    device.broker.run("gateway", "--data", "gateway", "--database", url, "migrate")
    device.start_gateway(url)
    device.start_daemon()
    assert value(device.client(TOKEN, "notes").call("report"))["env"]["MODE"] == "plain"


def test_a_database_from_before_the_last_migration_is_upgraded(broker):
    dump = (SAMPLES / "gateway.sql").read_text()
    known = json.loads(dump.splitlines()[1].removeprefix("-- "))
    (broker.top / "gateway").mkdir()
    with closing(sqlite3.connect(broker.top / "gateway/gateway.db")) as database:
        database.executescript(dump)
    gateway = Gateway(broker, "--audit-days", "0")
    assert list(gateway.servers(known["token"])) == ["files"]
    assert web.get(f"{gateway.url}/api/v1/servers", headers=bearer(known["key"])).json()["total"] == 2
    client = OAuthClient(gateway.url)
    client.id = known["client_id"]
    assert accepts(f"{gateway.url}/mcp", client.refresh(known["refresh_token"])["access_token"])
    alice = Visitor(gateway.url)
    alice.submit("/login", name="alice", password=PASSWORD)
    assert "files (echo)" in alice.get("/clients").text
    assert [(entry["server"], entry["name"]) for entry in audit(gateway, "tools/call")] == [("files", "echo")]


def test_a_database_of_a_newer_format_is_refused_untouched(broker):
    database = Sqlite(broker)
    database.execute("INSERT INTO _sqlx_migrations VALUES (999, 'later', '2030-01-01', 1, x'00', 0)")
    before = database.file.read_bytes()
    for command in ["serve --listen 127.0.0.1:0", "user add another"]:
        refused = broker.run("gateway", "--data", database.file.parent, *command.split(), check=False)
        assert refused.returncode == 1 and "newer broker" in refused.stderr
    assert database.file.read_bytes() == before
    assert all(log.stat().st_size == 0 for log in database.file.parent.glob("*-wal"))
