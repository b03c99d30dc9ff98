"""What each client's own format means: its layout, its variables and its limits."""

from ctl.test_import import write

URL = "https://a.example/mcp"
CAT = {"command": "cat"}


def imported(ctl, files, **options):
    """Imports all that is found once `files` are written. Returns the rules, and what was said."""
    for name, content in files.items():
        write(ctl.top / name, content)
    said = ctl("import", "--yes", **{"cwd": ctl.folder("project"), **options}).stdout
    assert "pl4nted" not in ctl.said
    return ctl.rules(), said


def tools(rules):
    def lists(rule):
        return {key: sorted(names) for key, names in rule.get("tools", {}).items() if names}

    return {name: lists(rule) for name, rule in rules.items()}


def test_every_layout_gives_its_command_and_its_remote_server(ctl):
    run = {"command": "cat", "args": ["-u"], "env": {"A": "b"}}
    key = {"headers": {"X-Key": "pl4nted"}}
    opencode = {"type": "local", "command": ["cat", "-u"], "environment": {"A": "b"}}
    old_zed = {"command": {"path": "cat", "args": ["-u"], "env": {"A": "b"}}, "settings": {}}
    goose = f"""
GOOSE_MODEL: x
extensions:
  developer: {{type: builtin, enabled: true}}
  goose:
    type: stdio
    cmd: cat
    args:
    - -u
    envs: {{A: b}}
    available_tools: []
  goose-r: {{type: streamable_http, uri: "{URL}", envs: {{K: pl4nted}}, headers: {{X-Key: "${{K}}"}}}}
"""
    codex = f'[mcp_servers.codex-r]\nurl = "{URL}"\nenv_http_headers = {{ X-Key = "KEY" }}\n'
    cline = ".config/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"
    files = {
        ".gemini/settings.json": {"mcpServers": {"gemini": run, "gemini-r": {"httpUrl": URL, **key}}},
        ".config/opencode/opencode.jsonc": {
            "mcp": {"open": opencode, "open-r": {"type": "remote", "url": URL, **key}}
        },
        ".config/zed/settings.json": {
            "context_servers": {"zed": run, "old": old_zed, "zed-r": {"url": URL, **key}}
        },
        ".config/goose/config.yaml": goose,
        ".codex/config.toml": codex,
        ".codeium/windsurf/mcp_config.json": {
            "mcpServers": {"wind": run, "wind-r": {"serverUrl": URL, **key}}
        },
        cline: {"mcpServers": {"cline": run | {"autoApprove": ["x"], "transportType": "stdio"}}},
        ".cline/data/settings/cline_mcp_settings.json": {
            "mcpServers": {"cline-r": {"type": "streamableHttp", "url": URL, **key}}
        },
        "project/.mcp.json": {
            "flat": run,
            "odd": {"comand": "cat"},
            "flat-r": {"type": "sse", "url": URL, **key},
        },
    }
    rules, said = imported(ctl, files, env={"KEY": "pl4nted"})
    local = {"gemini", "open", "zed", "old", "goose", "wind", "cline", "flat"}
    remote = {f"{name}-r" for name in local - {"old"} | {"codex"}}
    assert rules.keys() == local | remote and not any("tools" in rule for rule in rules.values())
    for name in local:
        assert run.items() <= rules[name].items(), name
    for name in remote:
        assert (rules[name]["url"], rules[name]["headers"]) == (URL, {"X-Key": "{X_KEY}"})
        assert ctl.secrets()[name] == {"X_KEY": "pl4nted"}
    assert "Skip developer: it runs inside" in said and said.count("Not carried over") == 1
    assert "Not carried over: autoApprove" in said and "Skip odd: it has no `command`" in said


def test_each_client_has_its_own_variables(ctl):
    def server(name, table="mcpServers", **entry):
        return {table: {name: CAT | entry}}

    files = {
        ".gemini/settings.json": server("gemini", env={"TOKEN": "a-$TOKEN", "B_TOKEN": "$FROM_FILE"}),
        ".gemini/.env": "FROM_FILE=pl4nted-file\rTOKEN=no\r",
        ".claude.json": server("code", env={"TOKEN": "$TOKEN", "PASSWORD": "pl4nted$TOKEN"}),
        ".cursor/mcp.json": server("cursor", args=["-n", "x ${OWN}"], env={"OWN": "1"}),
        ".codex/config.toml": '[mcp_servers.codex]\ncommand = "cat"\nenv.PASSWORD = "pl4nted${TOKEN}${"\n',
        ".config/opencode/opencode.json": server(
            "open", "mcp", environment={"TOKEN": "{env:TOKEN}", "PLAIN": "{file:./key}"}
        ),
        ".config/opencode/key": "pl4nted-key\n",
        ".config/goose/config.yaml": "extensions:\n  goose: {cmd: cat, env_keys: [TOKEN, IN_KEYRING]}\n",
    }
    rules, said = imported(ctl, files, env={"TOKEN": "pl4nted"})
    assert ctl.secrets() == {
        "gemini": {"TOKEN": "a-pl4nted", "B_TOKEN": "pl4nted-file"},
        "code": {"TOKEN": "pl4nted", "PASSWORD": "pl4nted$TOKEN"},
        "codex": {"PASSWORD": "pl4nted${TOKEN}${"},
        "open": {"TOKEN": "pl4nted", "PLAIN": "pl4nted-key"},
        "goose": {"TOKEN": "pl4nted"},
    }
    assert rules["cursor"]["args"] == ["-n", "x ${OWN}"]
    assert "secret set goose IN_KEYRING" in said and "would pass on $TOKEN as that text" in said


def test_claude_codes_limits_are_kept(ctl):
    project, other = ctl.folder("project"), ctl.folder("other")
    projects = {
        str(project): {"mcpServers": {"own": CAT}, "disabledMcpServers": ["own", "a.b"]},
        str(other): {},
        "/gone": {"mcpServers": {"gone": CAT}},
    }
    denied = ["Bash(rm:*)", "mcp__a_b__drop", "mcp__none", "mcp__a_b2__x"]
    files = {
        ".claude.json": {"mcpServers": {"a.b": CAT, "none": CAT}, "projects": projects},
        ".claude/settings.json": {"permissions": {"deny": denied, "ask": ["mcp__a_b__send"]}},
        "other/.claude/settings.local.json": {"permissions": {"deny": ["mcp__a_b__delete_*"]}},
        "project/.mcp.json": {"mcpServers": {"refused": CAT}},
        "project/.claude/settings.local.json": {"disabledMcpjsonServers": ["refused"]},
    }
    rules, said = imported(ctl, files)
    assert tools(rules) == {"a-b": {"deny": ["delete_*", "drop"]}}
    assert "ask before send" in said and f"turned off in {project}" in said and said.count("Skip ") == 4


def test_geminis_limits_are_kept(ctl):
    servers = {
        "db": CAT | {"excludeTools": ["drop,cut"]},
        "wiki": CAT | {"includeTools": ["read(page)", "find", "*"]},
        **dict.fromkeys(["excluded", "unlisted", "Off"], CAT),
    }
    mcp = {"allowed": ["db", "wiki", "excluded", "Off"], "excluded": ["excluded"]}
    files = {
        ".gemini/settings.json": {"mcp": mcp, "mcpServers": servers},
        ".gemini/mcp-server-enablement.json": {"off": {"enabled": False}},
        ".gemini/policies/a.toml": '[[rule]]\nmcpName = "db"\ntoolName = "alter"\ndecision = "deny"\n',
        "project/.gemini/settings.json": {"tools": {"exclude": ["mcp_db_wipe", "write_file"]}},
    }
    assert tools(imported(ctl, files)[0]) == {
        "db": {"deny": ["alter", "cut", "drop", "wipe", "write_file"]},
        "wiki": {"allow": ["find", "read"], "deny": ["write_file"]},
    }


def test_the_limits_of_opencode_zed_and_goose_are_kept(ctl):
    profile = {
        "enable_all_context_servers": False,
        "context_servers": {"zed": {"tools": {"a": True, "b": True}}},
    }
    agent = {
        "default_profile": "mine",
        "profiles": {"mine": profile},
        "tool_permissions": {"tools": {"mcp:zed:b": {"default": "deny"}}},
    }
    files = {
        ".config/opencode/opencode.json": {
            "mcp": dict.fromkeys(["open", "shut"], {"type": "local", "command": ["cat"]}),
            "tools": {"shut*": False, "open_drop": False, "bash": False},
            "permission": {"open_del*": "deny", "*": "ask"},
            "agent": {"plan": {"tools": {"open_*": False}}},
        },
        ".config/zed/settings.json": {"context_servers": {"zed": CAT, "unnamed": CAT}, "agent": agent},
        ".config/goose/config.yaml": "extensions:\n  goose: {cmd: cat, available_tools: [a, b]}\n",
        ".config/goose/permission.yaml": "user:\n  never_allow: [goose__b, other__a]\n",
    }
    rules, said = imported(ctl, files)
    assert tools(rules) == {
        "open": {"deny": ["del*", "drop"]},
        "zed": {"allow": ["a", "b"], "deny": ["b"]},
        "goose": {"allow": ["a", "b"], "deny": ["b"]},
    }
    assert "agent plan limits" in said and said.count("deny all its tools") == 2


def test_vs_codes_sandbox_is_kept_or_the_server_is_skipped(ctl):
    data, out = ctl.folder("data"), ctl.folder("out")
    own = {"filesystem": {"allowWrite": [str(out)]}, "network": {"allowedDomains": ["*.a.example"]}}
    boxed = CAT | {"sandboxEnabled": True}
    servers = {
        "open": boxed | {"args": [str(data)], "sandbox": own},
        "shut": boxed,
        "keys": boxed | {"args": ["~/keys"]},
    }
    settings = {"servers": servers, "sandbox": {"filesystem": {"denyRead": ["${userHome}/keys/a"]}}}
    rules, said = imported(ctl, {".config/Code/User/mcp.json": settings, "keys/a": ""})
    assert [rules["open"][key] for key in ["read", "write", "hosts"]] == [
        [str(data)],
        [str(out)],
        ["*.a.example"],
    ]
    assert rules["shut"]["network"] is False and "Skip keys: its sandbox denies" in said


def test_a_server_is_skipped_if_its_limits_cannot_be_read(ctl):
    files = {".claude.json": {"mcpServers": {"a": CAT}}, ".claude/settings.json": '{"permissions": '}
    rules, said = imported(ctl, files)
    assert rules == {} and "limits can't be read" in said and "settings.json:1" in said


def test_one_server_in_several_clients_is_one_rule_with_all_their_limits(ctl):
    def account(token):
        return CAT | {"env": {"TOKEN": f"pl4nted-{token}"}}

    files = {
        ".claude.json": {"mcpServers": {"db": CAT, "git": account("work")}},
        ".cursor/mcp.json": {"mcpServers": {"db": CAT | {"disabledTools": ["drop"]}, "git": account("home")}},
    }
    assert tools(imported(ctl, files)[0]) == {"db": {"deny": ["drop"]}, "git": {}, "git-cursor": {}}
    assert ctl.secrets()["git-cursor"] == {"TOKEN": "pl4nted-home"}
    rules, said = imported(
        ctl, {".gemini/settings.json": {"mcpServers": {"db": CAT | {"includeTools": ["read"]}}}}
    )
    assert (
        tools(rules)["db"] == {"allow": ["read"], "deny": ["drop"]}
        and "Limit db" in said
        and "Add " not in said
    )
    assert "nothing to add" in imported(ctl, {})[1]
