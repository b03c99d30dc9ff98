"""`import --switch`: broker takes the place of the clients' servers, and `client remove` goes back."""

import json
import re
import tomllib

from ctl import five_servers
from harness import wait_for
from harness.client import Legacy, value


def go_back(person, said):
    person(*re.search(r"To go back: broker ctl (.*)", said)[1].split())


def test_five_servers_move_behind_broker_and_back(person):
    five_servers.set_up(person)
    before = person.files()
    assert "install --local" in person.fails("import", "--yes", "--switch") and person.rules() == {}
    url = person.install_local()
    assert "Switch Codex" in person("import", "--switch", "--dry-run").stdout and person.files() == before
    said = person("import", "--yes", "--switch").stdout

    switched = person.files()
    claude = json.loads(switched[".claude.json"][0])
    assert list(claude["mcpServers"]) == ["broker"] and claude["numStartups"] == 3
    assert list(tomllib.loads(switched[".codex/config.toml"][0].decode())["mcp_servers"]) == ["broker"]
    assert not any(b"pl4nted" in (content or b"") for content, _ in switched.values())
    for name in [".claude.json", ".codex/config.toml", ".cursor/mcp.json"]:
        client = Legacy(url, re.search(r"brk_[\w-]+", switched[name][0].decode())[0])
        assert sorted(client.names()) == five_servers.TOOLS
    assert value(client.call("notes_report"))["env"]["API_KEY"] == "pl4nted-notes"
    assert client.call("wiki_echo", a=1)["result"]["arguments"] == {"a": 1}
    assert "nothing to add" in person("import", "--yes", "--switch").stdout and person.files() == switched

    go_back(person, said)
    assert person.files() == before and "pl4nted" not in person.said


def test_going_back_keeps_what_has_changed_since(person):
    five_servers.set_up(person)
    before = person.files()
    person.install_local()
    with person.at_terminal("import") as terminal:
        for question in ["Add these?", "Switch these clients over?"]:
            terminal.shows(question)
            terminal.type("y")
        terminal.shows("remove claude-code codex cursor")
        assert terminal.process.wait(30) == 0

    def change(name, old, new):
        person.write(name, person.files()[name][0].replace(old, new))

    change(".claude.json", b'"numStartups": 3', b'"numStartups": 4')
    change(".codex/config.toml", b"# Mine", b"# Ours")
    change(".cursor/mcp.json", b'"broker":', b'"files": {"command": "new"}, "broker":')
    note = person("client", "remove", "--yes").stderr
    after = person.files()
    assert after[".claude.json"][0] == before[".claude.json"][0].replace(b'Startups": 3', b'Startups": 4')
    assert after[".codex/config.toml"][0] == before[".codex/config.toml"][0].replace(b"# Mine", b"# Ours")
    assert b'"new"' in after[".cursor/mcp.json"][0] and b"broker" not in after[".cursor/mcp.json"][0]
    person.service.terminate()
    person.service.wait(20)
    person("uninstall", "--purge")
    with open(re.search(r"The old one is in (.*)", note)[1], "rb") as kept:
        assert kept.read() == before[".cursor/mcp.json"][0]


def test_a_client_keeps_what_broker_does_not_serve_and_a_purge_gives_back_the_rest(person):
    python, script = person.probe
    works = {"command": python, "args": [script]}
    servers = {
        "works": works,
        "dies": {"command": "false"},
        "off": works | {"disabled": True},
        "asks": works | {"env": {"KEY": "${input:key}"}},
    }
    file = person.write(".config/Code/User/mcp.json", {"servers": servers})
    shared = person.write("project/.vscode/mcp.json", {"servers": {"shared": works}})
    person.write(".gemini/settings.json", {"mcp": {"allowed": ["works"]}, "mcpServers": {"works": works}})
    person.write(".codex/config.toml", f'[mcp_servers.amended]\ncommand = "{python}"\nargs = ["{script}"]\n')
    person.write("project/.codex/config.toml", '[mcp_servers.amended]\ndisabled_tools = ["drop"]\n')
    before = person.files()
    person.install_local()
    person("import", "--yes", cwd=shared.parent.parent)
    assert person.files() == before

    assert "Gemini CLI was not switched" in person.fails(
        "import", "--yes", "--switch", cwd=shared.parent.parent
    )
    assert "doesn't run under broker" in person.said and person.rules()["amended"]["tools"]["deny"] == [
        "drop"
    ]
    assert list(json.loads(file.read_text())["servers"]) == ["broker", "dies", "off", "asks"]
    assert {name for name, now in person.files().items() if now != before[name]} == {
        ".config/Code/User/mcp.json"
    }
    person("server", "secret", "set", "asks", "KEY", input="x")

    def has_moved():
        person("import", file, "--yes", "--switch")
        return "asks" not in json.loads(file.read_text())["servers"]

    wait_for(has_moved, 60)
    person.service.terminate()
    person.service.wait(30)
    assert "client remove" in person("uninstall").stderr
    person("uninstall", "--purge")
    assert person.files() == before
