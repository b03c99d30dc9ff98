"""`client add`, `remove` and `list`: our entry in each client's settings."""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from harness import needs_root, wait_for
from harness.stack import bearer, web
from harness.stdio import AS_ACCOUNT, Client, hand_over

# Each client's file and the key of its servers.
CLIENTS = {
    "claude-code": (".claude.json", "mcpServers"),
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "opencode": (".config/opencode/opencode.json", "mcp"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "zed": (".config/zed/settings.json", "context_servers"),
}
JSON = """// Mine, é
{
    "n": 1.50, /* kept */
    "%s": {
        "a": {"command": "cat"}, // last
    },
}"""
TOML = '# Mine, é\nn = 1.50\n[mcp_servers.a]\ncommand = "cat" # last\n\n[other]\nx = 1'


def entry(person, client):
    name, table = CLIENTS[client]
    text = (person.account_home / name).read_text()
    return (tomllib.loads if client == "codex" else json.loads)(text)[table]["broker"]


def token(person, client):
    return (person.state / "clients" / client / "token").read_text()


def states(person):
    return {row["client"]: row["state"] for row in json.loads(person("client", "list", "--json").stdout)}


def accepts(url, token):
    return web.get(url.replace("/mcp", "/api/v1/status"), headers=bearer(token)).is_success


def test_each_client_gets_its_own_format_and_a_token_of_its_own(person):
    url, before = person.install_local(), person.files()
    assert "no client was found" in person.fails("client", "add", "--yes")
    person("client", "add", *CLIENTS)
    tokens = {client: token(person, client) for client in CLIENTS}
    assert len(set(tokens.values())) == len(CLIENTS) and all(accepts(url, it) for it in tokens.values())

    def direct(client, url_key="url", headers_key="headers", **more):
        return {url_key: url, headers_key: bearer(tokens[client]), **more}

    token_file = str(person.state / "clients/claude-desktop/token")
    assert {client: entry(person, client) for client in CLIENTS} == {
        "claude-code": direct("claude-code", type="http"),
        "claude-desktop": {
            "command": str(person.broker.program),
            "args": ["connect", url, "--token-file", token_file],
        },
        "codex": direct("codex", headers_key="http_headers"),
        "cursor": direct("cursor"),
        "gemini": direct("gemini", url_key="httpUrl"),
        "opencode": direct("opencode", type="remote", oauth=False),
        "vscode": direct("vscode", type="http"),
        "zed": direct("zed"),
    }
    desktop = entry(person, "claude-desktop")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    bridge = Client(person.broker.launch([desktop["command"], *desktop["args"]], **pipes, **AS_ACCOUNT))
    info = {"name": "t", "version": "1"}
    bridge.send("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}, id=1)
    assert "result" in bridge.receive()

    added = person.files()
    assert (
        person("client", "add", "--yes").stdout.count("already") == len(CLIENTS) and person.files() == added
    )
    assert set(states(person).values()) == {"added"}
    person("client", "remove", "cursor")
    wait_for(lambda: not accepts(url, tokens["cursor"]))
    assert accepts(url, tokens["zed"]) and states(person)["cursor"] == "not installed"
    assert "--yes" in person.fails("client", "remove") and states(person)["zed"] == "added"
    person("client", "remove", "--yes")
    assert person.files() == before and "brk_" not in person.said


@pytest.mark.parametrize(
    ("encoding", "mark", "newline"),
    [
        ("utf-8", "", "\n"),
        ("utf-8", "\ufeff", "\r\n"),
        ("utf-16-le", "\ufeff", "\r\n"),
        ("utf-16-be", "\ufeff", "\n"),
    ],
)
def test_every_other_byte_stays_and_the_file_is_closed_while_it_has_the_token(
    person, encoding, mark, newline
):
    texts = {
        name: mark + (TOML if table == "mcp_servers" else JSON % table) for name, table in CLIENTS.values()
    }
    texts = {name: text.replace("\n", newline) for name, text in texts.items()}
    for name, text in texts.items():
        person.write(name, text.encode(encoding)).chmod(0o644)
    before = person.files()
    assert "--yes" in person.fails("client", "add") and person.files() == before
    assert "not running" in person("client", "add", "--yes").stderr

    for name, old in texts.items():
        content, mode = person.files()[name]
        new = content.decode(encoding)
        added = re.search(r'\r?\n {8}"broker": \{.*?\n {8}\},|(\r?\n){2}\[mcp_servers.broker\].*', new, re.S)[
            0
        ]
        assert new.replace(added, "") == old and added.count("\n") == added.count(newline)
        assert mode & 0o777 == (0o600 if "brk_" in new else 0o644)
    person("client", "remove", "--yes")
    assert person.files() == before


@needs_root
def test_a_clients_token_is_of_no_use_to_another_account(person):
    url = person.install_local().replace("/mcp", "/api/v1/status")
    person("client", "add", "cursor")

    def status(token, **account):
        ask = f"import httpx; print(httpx.get({url!r}, headers={bearer(token)}, trust_env=False).status_code)"
        return int(subprocess.check_output([sys.executable, "-c", ask], **account))

    own, stranger = token(person, "cursor"), {"user": 54321}
    assert (status(own, **AS_ACCOUNT), status(own, **stranger)) == (200, 403)
    assert status(own.replace("owner_", ""), **stranger) == 401
    assert status((person.state / "gateway/client-token").read_text(), **stranger) == 200


def test_what_the_client_has_changed_since_is_kept(person):
    file = person.write(".claude.json", {"starts": 1})
    person("client", "add", "claude-code")
    person.write(".claude.json", json.loads(file.read_text()) | {"starts": 2})
    person("client", "remove", "claude-code")
    assert file.read_text() == json.dumps({"starts": 2}, indent=2)
    assert not (person.account_home / ".claude.json.lock").exists()


def test_no_token_goes_into_a_file_that_may_be_committed(person):
    person.write("dotfiles/.git/HEAD", "")
    tracked = person.write("dotfiles/zed.json", "{}\n")
    link = person.write(".config/zed/settings.json", "")
    link.unlink()
    link.symlink_to(tracked)
    project = person.write("dotfiles/project/.mcp.json", "{}").parent
    person(
        "client",
        "add",
        "zed",
        "codex",
        "claude-code",
        cwd=project,
        env={"CODEX_HOME": str(project / ".codex")},
    )
    assert link.is_symlink() and "--token-file" in entry(person, "zed")["args"]
    assert "--token-file" in (project / ".codex/config.toml").read_text()
    assert [name for name, (content, _) in person.files().items() if b"brk_" in (content or b"")] == [
        ".claude.json"
    ]


def test_a_new_address_or_a_revoked_token_is_shown_and_mended(person):
    before = person.files()
    person("client", "add", "cursor")
    own = entry(person, "cursor") | {"disabledTools": ["x"]}
    person.write(".cursor/mcp.json", {"mcpServers": {"broker": own}})
    url = person.install_local()
    assert states(person)["cursor"] == "outdated"
    person("client", "add", "cursor")
    assert entry(person, "cursor") == own | {"url": url}

    gateway = ["gateway", "token"]
    listed = json.loads(person.broker.run(*gateway, "list", "--json", **AS_ACCOUNT).stdout)
    person.broker.run(
        *gateway, "revoke", *[it["id"] for it in listed if it["label"] == "Cursor"], **AS_ACCOUNT
    )
    assert states(person)["cursor"] == "revoked"
    person("client", "add", "cursor")
    assert accepts(url, token(person, "cursor")) and entry(person, "cursor")["headers"] != own["headers"]
    person("client", "remove", "cursor")
    assert person.files().keys() - before.keys() == {".cursor", ".cursor/mcp.json"}
    assert json.loads((person.account_home / ".cursor/mcp.json").read_text()) == {}


def test_what_cannot_be_changed_safely_is_left_alone_and_the_rest_is_done(person):
    person.write(".claude.json", '{"key": "pl4nted" "x"}')
    person.write(".cursor/mcp.json", {"mcpServers": {"broker": {"command": "stock-broker"}}})
    person.write(".config/zed/settings.json", {"context_servers": []})
    person.write(".codex/config.toml", "").chmod(0o444)
    before = person.files()
    person.write(".gemini/settings.json", {"mcp": {"allowed": ["other"]}})
    hand_over(person.account_home)
    error = person.fails("client", "add", "--yes")
    for cause in [
        ".claude.json:1: ",
        "another server named broker",
        "is a table",
        "read-only",
        "mcp.allowed",
    ]:
        assert cause in error
    assert before.items() <= person.files().items() and "pl4nted" not in person.said
    assert [path.name for path in (person.state / "clients").iterdir() if path.is_dir()] == ["gemini"]
    person("client", "remove", "cursor")
    assert before.items() <= person.files().items()
