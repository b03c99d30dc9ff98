"""Every route, tried by everyone who should not get at alice's things."""

import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from accounts.people import OAuthClient, Visitor, new_user, signed_in
from harness import REPO, Broker
from harness.client import META, MODERN
from harness.stack import Gateway, bearer, web
from harness.world import World

LOGIN = "/login"
# What each stranger gets: nobody, another member (with a session and a token), another user's device,
# and a token of alice's own that is limited to her server `mail`.
OPEN = (200, 200, 200, 200)
MALFORMED = (400, 400, 400, 400)
OWN_PAGE = (LOGIN, 200, LOGIN, LOGIN)
NOT_THEIRS = (LOGIN, 404, LOGIN, LOGIN)
ADMINS = (LOGIN, 403, LOGIN, LOGIN)
ROUTES = {
    "GET /healthz": OPEN,
    "GET /readyz": OPEN,
    "GET /metrics": (401, 401, 401, 401),
    "GET /assets/style.css": OPEN,
    "GET /assets/live.js": OPEN,
    "GET /assets/icon.svg": OPEN,
    "GET /.well-known/oauth-authorization-server": OPEN,
    "GET /.well-known/oauth-protected-resource": OPEN,
    "GET /.well-known/oauth-protected-resource/{*path}": OPEN,
    "POST /oauth/register": MALFORMED,
    "POST /oauth/token": (401, 401, 401, 401),
    "POST /oauth/revoke": (401, 401, 401, 401),
    "GET /oauth/authorize": (LOGIN, 400, LOGIN, LOGIN),
    "POST /oauth/authorize": (LOGIN, 400, LOGIN, LOGIN),
    "POST /api/v1/auth/device/code": MALFORMED,
    "POST /api/v1/auth/device/token": MALFORMED,
    "GET /api/v1/stdio-tunnel/ws": (401, 401, 403, 401),
    "POST /api/v1/client/mcp-requests": (401, 401, 400, 401),
    "POST /api/v1/mcp-requests": (401, 401, 400, 401),
    "DELETE /api/v1/client/mcp-requests/{name}": (401, 401, 404, 401),
    "DELETE /api/v1/servers/{name}": (401, 401, 404, 401),
    "GET /api/v1/client/servers": (401, 401, 200, 401),
    "GET /api/v1/servers": (401, 401, 200, 401),
    "GET /api/v1/catalog": (401, 401, 200, 401),
    "GET /api/v1/status": (401, 200, 401, 200),
    "POST /mcp": (401, 200, 401, 200),
    "GET /mcp": (401, 405, 401, 405),
    "DELETE /mcp": (401, 405, 401, 405),
    "POST /mcp/{server}": (401, 404, 401, 404),
    "GET /mcp/{server}": (401, 404, 401, 404),
    "DELETE /mcp/{server}": (401, 404, 401, 404),
    "POST /": (404, 404, 404, 404),
    "GET /login": (200, "/", 200, 200),
    "POST /login": (403, 403, 403, 403),
    "GET /login/oidc": (404, 404, 404, 404),
    "GET /login/oidc/callback": (404, 404, 404, 404),
    "GET /link": (404, 404, 404, 404),
    "POST /link": (404, 404, 404, 404),
    "GET /": OWN_PAGE,
    "GET /account": OWN_PAGE,
    "POST /account": (LOGIN, 400, LOGIN, LOGIN),
    "POST /account/connect": (LOGIN, 404, LOGIN, LOGIN),
    "GET /device": OWN_PAGE,
    "POST /device": NOT_THEIRS,
    "GET /devices": OWN_PAGE,
    "POST /devices/remove": NOT_THEIRS,
    "GET /servers/new": OWN_PAGE,
    "POST /servers/new": NOT_THEIRS,
    "GET /servers/{id}": NOT_THEIRS,
    "POST /servers/{id}/approve": ADMINS,
    "POST /servers/{id}/decline": ADMINS,
    "GET /servers/{id}/edit": NOT_THEIRS,
    "POST /servers/{id}/edit": NOT_THEIRS,
    "POST /servers/{id}/enabled": NOT_THEIRS,
    "POST /servers/{id}/remove": NOT_THEIRS,
    "POST /servers/{id}/values": NOT_THEIRS,
    "POST /servers/{id}/values/unset": NOT_THEIRS,
    "POST /servers/{id}/instances/stop": NOT_THEIRS,
    "GET /servers/{id}/try": NOT_THEIRS,
    "POST /servers/{id}/try": NOT_THEIRS,
    "GET /servers/{id}/share": NOT_THEIRS,
    "POST /servers/{id}/share": NOT_THEIRS,
    "POST /servers/{id}/unshare": NOT_THEIRS,
    "POST /shares/{id}/accept": NOT_THEIRS,
    "POST /shares/{id}/leave": NOT_THEIRS,
    "GET /catalog": OWN_PAGE,
    "GET /catalog/new": ADMINS,
    "POST /catalog/new": ADMINS,
    "GET /catalog/{name}/edit": ADMINS,
    "POST /catalog/{name}/edit": ADMINS,
    "POST /catalog/{name}/remove": ADMINS,
    "GET /clients": OWN_PAGE,
    "GET /clients/token": OWN_PAGE,
    "POST /clients/token": (LOGIN, 400, LOGIN, LOGIN),
    "GET /clients/{id}": NOT_THEIRS,
    "POST /clients/{id}": NOT_THEIRS,
    "POST /clients/{id}/revoke": NOT_THEIRS,
    "GET /audit": OWN_PAGE,
    "GET /audit/export": OWN_PAGE,
    "GET /people": ADMINS,
    "POST /people/invite": ADMINS,
    "POST /people/uninvite": ADMINS,
    "GET /people/{id}": ADMINS,
    "POST /people/{id}/role": ADMINS,
    "POST /people/{id}/remove": ADMINS,
    # Last, because they end the stranger's own credentials.
    "POST /api/v1/auth/device/revoke": (401, 401, 204, 401),
    "POST /logout": (LOGIN, LOGIN, LOGIN, LOGIN),
}
ROUTES |= {f"{route}/": answers for route, answers in ROUTES.items() if " /mcp" in route}


def rows(world, query, *parameters):
    with closing(sqlite3.connect(world.gateway.data / "gateway.db")) as database:
        return database.execute(query, parameters).fetchall()


@pytest.fixture(scope="module")
def scene(binaries):
    with Broker(binaries) as broker:
        gateway = Gateway(broker, "--auto-approve", "--metrics-token", "m")
        world = World(broker, gateway, device="her-laptop")
        world.puppet("files", "legacy")
        world.puppet("mail", "legacy")
        world.ready("files", "mail")
        alice, client = signed_in(gateway, "alice"), OAuthClient(gateway.url)
        client.connect(alice)
        [(user,)], [(grant,)] = rows(world, "SELECT id FROM users"), rows(world, "SELECT id FROM grants")
        server = alice.server_path("files").rsplit("/")[-1]
        ids = {"/servers/{id}": server, "/shares/{id}": server, "/clients/{id}": grant, "/people/{id}": user}
        form = {"user": user, "device": "her-laptop", "name": "X", "tool": "echo"}
        yield SimpleNamespace(world=world, gateway=gateway, alice=alice, ids=ids, form=form, user=user)


def concrete(scene, path):
    for pattern, id in scene.ids.items():
        path = path.replace(pattern, pattern.replace("{id}", id))
    return re.sub("{name}|{server}", "files", path).replace("{*path}", "mcp")


def attempt(scene, visitor, route, **changes):
    (method, path), headers = route.split(), {"Accept": "application/json, text/event-stream"}
    if method == "POST" and path.startswith("/mcp"):
        meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
        body = {"json": {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}}
        headers |= {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/list"}
    else:
        body = {"data": {"csrf": visitor.csrf, **scene.form, **changes}} if method == "POST" else {}
    return visitor.request(method, concrete(scene, path), headers, **body)


def belongings(scene):
    """Without the times of last use, which the gateway writes down by itself."""
    found = []
    for table in ["users", "devices", "servers", "tokens", "grants"]:
        columns = [name for (name,) in rows(scene.world, "SELECT name FROM pragma_table_info(?)", table)]
        kept = ", ".join(name for name in columns if name not in {"used_at", "seen_at"})
        key = "id" if table == "users" else "user_id"
        found.append(rows(scene.world, f"SELECT {kept} FROM {table} WHERE {key} = ?", scene.user))
    return found


def test_no_route_is_missing_from_the_table(scene):
    """The paths are read from the source, and each one's methods from the running gateway."""
    paths = set()
    for file in (REPO / "broker/gateway/src").rglob("*.rs"):
        source = file.read_text().split("#[cfg(test)]")[0]
        if "Router" in source:
            assert not re.search(r"\.(nest|nest_service|route_service|fallback\w*)\(", source), file
            named = re.findall(r"\.route\(\s*([^,]+),", source)
            known = {
                "broker_schema::TUNNEL_PATH": '"/api/v1/stdio-tunnel/ws"',
                "oidc::CALLBACK": '"/login/oidc/callback"',
            }
            paths |= {re.fullmatch('"(/.*)"', known.get(name, name))[1] for name in named}
    served = set()
    for path in paths:
        reply = web.options(scene.gateway.url + concrete(scene, path))
        assert reply.status_code == 405, path
        served |= {f"{method} {path}" for method in reply.headers["allow"].split(",") if method != "HEAD"}
    assert served == set(ROUTES)


def test_no_stranger_sees_or_changes_what_is_alices(scene):
    gateway = scene.gateway
    name, member = new_user(gateway)
    member.headers |= bearer(gateway.admin("token", "create", "--user", name))
    tokens = [
        gateway.device_key(name, "their-own"),
        gateway.admin("token", "create", "--user", "alice", "--server", "mail"),
    ]
    strangers = [Visitor(gateway.url), member, *(Visitor(gateway.url, headers=bearer(t)) for t in tokens)]
    for stranger in strangers:
        stranger.get("/login")
    before, outcomes = belongings(scene), {}
    for route in ROUTES:
        replies = [attempt(scene, stranger, route) for stranger in strangers]
        outcomes[route] = tuple(r.headers.get("location", "").split("?")[0] or r.status_code for r in replies)
        for reply in replies[:3]:
            assert not re.search("alice|her-laptop|puppet.py|files_|mail_", reply.text), route
        assert not re.search('puppet.py|"files', replies[3].text), route
    assert outcomes == ROUTES
    assert belongings(scene) == before
    assert "mail_echo" in attempt(scene, strangers[3], "POST /mcp").text


def test_an_admin_sees_a_members_server_but_cannot_use_or_configure_it(scene):
    name, admin = new_user(scene.gateway, "--admin")
    admin.headers |= bearer(scene.gateway.admin("token", "create", "--user", name))
    assert "puppet.py" in attempt(scene, admin, "GET /servers/{id}").text
    values = ["POST /servers/{id}/values", "POST /servers/{id}/values/unset"]
    for route in ["GET /servers/{id}/try", "POST /servers/{id}/try", *values]:
        assert attempt(scene, admin, route).status_code == 404, route
    edits = [f"{verb} {path}" for verb in ["GET", "POST"] for path in ["/servers/{id}/edit", "/clients/{id}"]]
    for route in ["POST /servers/new", "POST /mcp/{server}", "POST /servers/{id}/share", *edits]:
        assert attempt(scene, admin, route).status_code == 404, route
    assert 'id="result"' in attempt(scene, scene.alice, "POST /servers/{id}/try").text


def test_every_form_needs_its_own_browsers_csrf_token(scene):
    _, admin = new_user(scene.gateway, "--admin")
    forms = [r for r in ROUTES if r.startswith("POST") and not re.search("/api/|/mcp|/oauth/(?!auth)| /$", r)]
    assert len(forms) > 15
    for route in forms:
        for token in ["", scene.alice.csrf]:
            reply = attempt(scene, admin, route, csrf=token)
            assert (reply.status_code, "form has expired" in reply.text) == (403, True), route


@pytest.mark.parametrize("header", ["Host", "Origin"])
def test_every_route_but_the_probes_refuses_a_foreign_host_or_origin(scene, header):
    values = {"Host": ["evil.example"], "Origin": ["http://evil.example", "http://127.0.0.1:1", "null"]}
    for foreign in values[header]:
        headers = {**scene.alice.headers, **bearer(scene.world.token), header: foreign}
        visitor = Visitor(scene.gateway.url, headers=headers)
        for route in ROUTES.keys() - {"GET /healthz", "GET /readyz", "GET /metrics"}:
            reply = attempt(scene, visitor, route, csrf=scene.alice.csrf)
            status = 421 if header == "Host" else 403
            assert (reply.status_code, header in reply.text) == (status, True), route


def test_every_page_is_confined(scene):
    _, admin = new_user(scene.gateway, "--admin")
    replies = [attempt(scene, admin, route) for route in ROUTES if route.startswith("GET")]
    pages = [reply for reply in replies if "text/html" in reply.headers.get("content-type", "")]
    assert len(pages) > 10
    for page in pages:
        policy = page.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert page.headers["cache-control"] == "no-store"
