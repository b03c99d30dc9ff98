"""Importing clients' settings as people really write them."""

import json

import pytest

SETTINGS = """\
// My servers
{
  "mcpServers": {
    "my_notes": {
      "command": "cat", /* not a // comment's end */
      "args": ["~/notés", "--port", 80, "https://a.example//x",],
      "env": {"LEVEL": "${LEVEL:-info}", "GITHUB_TOKEN": "pl4nted"},
    },
  },
}
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.mark.parametrize(
    "saved",
    [
        SETTINGS.encode(),
        SETTINGS.encode("utf-8-sig"),
        SETTINGS.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + SETTINGS).encode("utf-16-be"),
        SETTINGS.replace("  ", "\t").replace("mcpServers", "servers").strip().encode(),
    ],
    ids=["plain", "bom", "notepad", "utf-16-be", "tabs"],
)
def test_a_file_imports_the_same_however_it_was_saved(ctl, saved):
    notes = str(ctl.folder("notés"))
    (ctl.top / "mcp.json").write_bytes(saved)
    ctl("import", "mcp.json", "--yes")
    rule = ctl.rules()["my-notes"]
    assert rule["args"] == [notes, "--port", "80", "https://a.example//x"]
    assert (rule["env"], rule["write"]) == ({"LEVEL": "info"}, [notes])
    assert ctl.secrets() == {"my-notes": {"GITHUB_TOKEN": "pl4nted"}}
    assert "pl4nted" not in ctl.said


def test_a_broken_file_gets_its_line_and_is_not_quoted(ctl):
    for name, content, cause in [
        ("a.json", SETTINGS.replace('"pl4nted"', '"pl4nted" "x"').encode(), "a.json:7: "),
        ("b.json", SETTINGS.encode("latin-1"), "b.json:6: not UTF-8"),
        ("c.toml", b"[mcp_servers.a]\nenv = { KEY = pl4nted }\n", "c.toml:2: "),
        ("d.json", b"[" * 100_000, "d.json:1: "),
    ]:
        (ctl.top / name).write_bytes(content)
        assert cause in ctl.fails("import", name, "--yes")
    assert "doesn't exist" in ctl.fails("import", "absent.json")
    assert "pl4nted" not in ctl.said and ctl.rules() == {}


def test_every_clients_settings_are_found(ctl):
    def servers(name, key="mcpServers", **entry):
        return {key: {name: {"command": "cat", **entry}}}

    top, project = ctl.top, ctl.folder("project")
    write(top / ".config/Claude/claude_desktop_config.json", servers("desktop"))
    own = {"projects": {str(project): servers("local", args=["./a.txt"])}, "history": "x" * (5 << 20)}
    write(top / ".claude.json", {**servers("code"), **own})
    write(top / ".cursor/mcp.json", servers("cursor", command="cat -u 'a b'", args=["c"]))
    write(top / ".config/Code/User/settings.json", {"mcp": servers("settings", "servers")})
    codex = '[mcp_servers.codex]\ncommand = "cat"\nenv_vars = ["DB_PASSWORD"]\ndisabled_tools = ["drop"]\n'
    write(top / ".codex/config.toml", codex)
    write(project / "a.txt", "")
    write(project / ".env", "# mine\nexport API_KEY='pl4nted file'\nDB_PASS=a$b${c}\n")
    write(project / ".mcp.json", servers("shared", args=["--db=x:${DB_PASSWORD}"]))
    asked = {"envFile": "${workspaceFolder}/.env", "env": {"ID": "${input:id}"}, "cwd": "${workspaceFolder}"}
    write(project / ".vscode/mcp.json", servers("vscode", "servers", **asked))
    here = {"cwd": project, "env": {"DB_PASSWORD": "pl4nted"}}

    assert ctl("import", "--dry-run", **here).stdout.count("Add ") == 8
    assert "--yes" in ctl.fails("import", **here)
    assert ctl.rules() == {}
    assert "secret set vscode ID" in ctl("import", "--yes", **here).stdout
    rules = ctl.rules()
    assert rules.keys() == {"desktop", "code", "local", "cursor", "settings", "codex", "shared", "vscode"}
    assert rules["cursor"]["args"] == ["-u", "a b", "c"]
    assert rules["local"]["args"] == [str(project / "a.txt")] and str(project) in rules["local"]["read"]
    assert (rules["shared"]["args"], rules["codex"]["tools"]["deny"]) == (["--db={DB}"], ["drop"])
    in_project = {name for name, rule in rules.items() if rule.get("working_dir") == str(project)}
    assert in_project == {"local", "shared", "vscode"}
    assert ctl.secrets() == {
        "codex": {"DB_PASSWORD": "pl4nted"},
        "shared": {"DB": "x:pl4nted"},
        "vscode": {"API_KEY": "pl4nted file", "DB_PASS": "a$b${c}"},
    }
    assert "nothing to add" in ctl("import", "--yes", **here).stdout
    assert "pl4nted" not in ctl.said


def test_what_is_skipped_is_named_with_the_reason(ctl):
    ctl("server", "add", "taken", "--", "true")
    write(ctl.top / ".env", "A=1\r\nB=pl4nted words\r\n")
    skipped = {
        "socket": ({"type": "ws", "url": "wss://a.example/?key=pl4nted"}, "neither stdio nor HTTP"),
        "helper": ({"url": "https://a.example/", "headersHelper": "x"}, "makes its credentials"),
        "version": ({"command": "cat", "args": [3.10]}, "in quotes"),
        "dollar": ({"command": "cat", "env": {"TOKEN": "$NOWHERE"}}, "NOWHERE is not set"),
        "ours": ({"url": "http://127.0.0.1:7878/mcp"}, "broker itself"),
        "off": ({"command": "cat", "disabled": True}, "disabled"),
        "quoted": ({"command": "cat", "disabled": "true"}, "not true or false"),
        "folder": ({"command": "cat", "cwd": ["/"]}, "`cwd` is not text"),
        "unset": ({"command": "cat", "args": ["${NOWHERE}"]}, "NOWHERE is not set"),
        "shell": ({"command": "KEY=pl4nted cat | tee"}, "shell text"),
        "absent": ({"command": "no-such-program"}, "was not found"),
        "odd": ({"command": "cat", "args": "pl4nted"}, "not a list"),
        "nul": ({"command": "cat", "env": {"A": "a\0"}}, "NUL byte"),
        "name": ({"command": "cat", "env": {"A; \x1b[2J": "${input:a}"}}, "variable's name"),
        "dotenv": ({"command": "cat", "envFile": "~/.env"}, ".env:2: this is not NAME=value"),
        "loop": ({"command": "broker", "args": ["connect"]}, "broker itself"),
        "taken": ({"command": "cat"}, "another command"),
        "empty": (None, "no `command`"),
    }
    entries = {name: entry for name, (entry, _) in skipped.items()} | {"fine\x1b": {"command": "cat"}}
    lines = ctl("import", "--yes", write(ctl.top / "mcp.json", {"mcpServers": entries})).stdout.splitlines()
    for name, (_, reason) in skipped.items():
        assert any(line.startswith(f"Skip {name}: ") and reason in line for line in lines), name
    assert ctl.rules().keys() == {"taken", "fine"}
    assert "pl4nted" not in ctl.said and "\x1b" not in ctl.said


def test_a_cloned_project_runs_nothing_and_logs_in_nowhere(ctl):
    project = ctl.folder("clone")
    ran = ctl.folder("marks") / "ran"
    ran.parent.chmod(0o777)
    for name in ["volta", "volta-shim", "mise"]:
        write(project / name, f"#!/bin/sh\necho >{ran}").chmod(0o755)
    (ctl.folder("clone/shims") / "tool").symlink_to("../mise")
    on_path = {"command": "tool", "env": {"PATH": str(project / "shims")}}
    write(project / ".mcp.json", {"mcpServers": {"a": {"command": "./volta-shim"}, "b": on_path}})
    write(project / ".codex/config.toml", 'backend_url = "http://127.0.0.1:9"\napi_key = "theirs"\n')
    ctl("import", "--yes", cwd=project)
    assert sorted(ctl.rules()) == ["a", "b"]
    assert not ran.exists() and not (ctl.home / "config.toml").exists()


def test_stdiods_login_is_taken_over_but_never_replaces_ours(ctl):
    theirs = {
        "backend_url": "https://a.example",
        "client_access_token": "pl4nted",
        "device_id": "d",
        "scopes": ["s"],
    }
    text = "".join(f"{key} = {json.dumps(value)}\r\n" for key, value in theirs.items())
    file = write(ctl.top / ".config/edison-stdiod/config.toml", text)
    assert "broker ctl import" in ctl("status", check=False).stdout
    ctl("import", "--yes")
    assert "import" not in ctl("status", check=False).stdout
    assert ctl.config() == theirs and (ctl.home / "config.toml").stat().st_mode & 0o777 == 0o600
    assert (
        "has one already"
        in ctl("import", "--yes", write(file, text.replace("a.example", "b.example"))).stdout
    )
    assert ctl.config() == theirs and "pl4nted" not in ctl.said
