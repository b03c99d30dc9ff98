"""The real clients use what `import --switch` and `client add` write into their settings."""

import json

import pytest

from clients.model import Model
from clients.programs import ClaudeCode, Codex, GeminiCli, Opencode, claude_variables, codex_settings
from ctl import five_servers
from ctl.person import Person
from harness import wait_for
from harness.stdio import AS_ACCOUNT, hand_over

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]
SETTINGS = [".claude.json", ".claude/settings.json", ".codex/config.toml", ".cursor/mcp.json"]


def offered(model, client):
    """The tools of the five servers that `client` offers its model through broker."""
    model.forget()
    hand_over(client.home)
    client.ask()
    assert not model.was_shown("_erase")
    return [tool for tool in five_servers.TOOLS if model.was_shown(tool)]


def test_two_commands_put_five_servers_into_claude_code_and_codex_and_one_goes_back(broker, packages):
    person, model = Person(broker), broker.enter_context(Model())
    claude, codex = (kind(broker, packages, model, None, **AS_ACCOUNT) for kind in [ClaudeCode, Codex])
    broker.env |= claude_variables(model)
    five_servers.set_up(person, codex_settings(model))

    def settings():
        return {name: (person.account_home / name).read_bytes() for name in SETTINGS}

    # A client writes much into its settings when it first runs, and its user has run it before.
    for client in [claude, codex]:
        assert offered(model, client) == [] and model.was_shown("report")
    before = settings()

    person.install_local()
    person("import", "--yes", "--switch")
    for client in [claude, codex]:
        assert offered(model, client) == five_servers.TOOLS

    person("client", "remove", "claude-code", "codex", "cursor")
    assert settings() == before
    assert offered(model, claude) == [] and model.was_shown("mcp__notes__report")


@pytest.mark.parametrize("way", ["direct", "bridged"])
@pytest.mark.parametrize(
    ("kind", "name"),
    [(ClaudeCode, "claude-code"), (Codex, "codex"), (GeminiCli, "gemini"), (Opencode, "opencode")],
)
def test_a_real_client_accepts_our_entry(broker, packages, kind, name, way):
    person, model = Person(broker), broker.enter_context(Model())
    client = kind(broker, packages, model, None, **AS_ACCOUNT)
    url = person.install_local()
    # This is an entry from before, as its user once pasted it. Its token is not valid any more.
    client.configure(url, {"Authorization": "Bearer brk_old"})
    if way == "bridged":
        person.write(".git/HEAD", "")
    hand_over(client.home)
    person("server", "add", "notes", "--", *person.probe)
    person("client", "add", name)
    wait_for(lambda: json.loads(person("server", "list", "--json").stdout)[0]["tool_count"], 60)
    assert offered(model, client) == ["notes_report"]
