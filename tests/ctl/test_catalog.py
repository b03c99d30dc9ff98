"""Servers that an admin lists once, and members add to their own devices."""

import json

import pytest

from ctl.owner import Owner
from harness.stack import Gateway, bearer, web


class Team:
    """A gateway that approves nothing by itself, and the member bob's device."""

    def __init__(self, broker):
        self.gateway, self.ctl = Gateway(broker), Owner(broker)
        self.gateway.add_user("bob")
        self.key = self.gateway.device_key("bob", "laptop")
        self.ctl("login", "--backend", self.gateway.url, "--api-key", self.key, "--device-id", "laptop")
        self.notes = self.ctl.folder("notes")

    def list(self, *arguments):
        self.gateway.admin("catalog", "add", *arguments)

    def servers(self):
        rows = json.loads(self.gateway.admin("server", "list", "--json"))
        return {row["name"]: (row["state"], row["command"]) for row in rows}


@pytest.fixture
def team(broker):
    return Team(broker)


def test_nothing_is_saved_until_the_owner_has_seen_the_rule_and_then_no_admin_is_needed(team):
    grants = ["--write", "~/notes", "--host", "api.example.com"]
    team.list(
        "wiki", "--secret", "KEY", "--secret", "TOKEN", *grants, "--", "cat", "notes", "~/notes", "{TOKEN}"
    )
    unasked = team.ctl("catalog", "add", "wiki", check=False)
    assert unasked.returncode == 1 and "--yes" in unasked.stderr
    assert all(part in unasked.stdout for part in [str(team.notes), "api.example.com", "KEY, TOKEN"])
    assert team.ctl.rules() == team.servers() == {}

    added = team.ctl("catalog", "add", "wiki", "--yes", env={"KEY": "not for the backend to take"})
    rule = team.ctl.rules()["wiki"]
    assert rule["args"] == ["notes", str(team.notes), "{TOKEN}"]
    assert (rule["write"], rule["hosts"]) == ([str(team.notes)], ["api.example.com"])
    assert all(f"secret set wiki {key}" in added.stderr for key in ["KEY", "TOKEN"])
    state, command = team.servers()["wiki"]
    assert state == "approved" and str(team.notes) not in command

    team.ctl("catalog", "add", "wiki", "--as", "narrow", "--no-suggested-grants", "--read", team.notes, "-y")
    rule = team.ctl.rules()["narrow"]
    assert (rule["read"], rule.get("write"), rule["hosts"]) == ([str(team.notes)], None, [])
    assert team.servers()["narrow"][0] == "approved"


def test_arguments_that_look_like_secrets_or_paths_stay_as_the_admin_approved_them(team):
    words = ["--token", "from-environment", "/usr/share/", ".", "--root=~/notes"]
    team.list("wiki", "--", "cat", *words)
    team.ctl("catalog", "add", "wiki", "--yes")
    rule = team.ctl.rules()["wiki"]
    assert rule["args"] == [*words[:-1], f"--root={team.notes}"] and "read" not in rule
    assert team.servers()["wiki"][0] == "approved"


def test_at_a_terminal_it_asks_for_the_rule_and_then_for_each_secret(team):
    team.list("wiki", "--secret", "KEY", "--", "cat")
    with team.ctl.at_terminal("catalog", "add", "wiki") as terminal:
        terminal.shows("Save it?")
        terminal.type("y")
        terminal.shows("KEY")
        terminal.type("hunter2-hunter2")
        assert terminal.process.wait(30) == 0
    assert team.ctl.secrets() == {"wiki": {"KEY": "hunter2-hunter2"}}


def test_a_change_is_offered_and_never_pushed(team):
    team.list("wiki", "--", "cat", "-u")
    team.ctl("catalog", "add", "wiki", "--yes", "--read", team.notes)
    before = team.ctl.rules()
    assert (
        "already"
        in team.ctl.broker.run(
            "gateway", *team.gateway.storage, "catalog", "add", "wiki", "--", "cat", check=False
        ).stderr
    )
    team.list("wiki", "--replace", "--write", "~/notes", "--", "cat", "-s")
    assert "wiki (has an update)" in team.ctl("catalog", "list").stdout
    assert "--yes" in team.ctl.fails("catalog", "update", "wiki")
    assert (team.ctl.rules(), team.servers()) == (before, {"wiki": ("approved", "cat -u")})

    updated = team.ctl("catalog", "update", "wiki", "--yes")
    assert f"server grant wiki --write {team.notes}" in updated.stderr
    assert team.ctl.rules() == {"wiki": {**before["wiki"], "args": ["-s"]}}
    assert "has an update" not in team.ctl("catalog", "list").stdout
    team.gateway.admin("catalog", "remove", "wiki")
    assert team.servers() == {"wiki": ("approved", "cat -s")}


def test_only_the_entrys_own_command_goes_without_approval(team):
    team.list("wiki", "--", "npx", "wiki-server")
    [entry] = json.loads(team.ctl("catalog", "list", "--json").stdout)

    def is_approved(*command, version=entry["version"]):
        claim = {"name": "wiki", "version": version}
        body = {"name": "x", "command": command[0], "args": command[1:], "catalog": claim}
        reply = web.post(f"{team.gateway.url}/api/v1/mcp-requests", json=body, headers=bearer(team.key))
        return reply.json()["auto_approved"]

    for other in [["sh", "wiki-server"], ["npx", "other"], ["npx", "{ARG_1}"], ["npx", "wiki-server", "-x"]]:
        assert not is_approved(*other), other
    assert not is_approved("npx", "wiki-server", version="earlier")
    assert is_approved("npx", "wiki-server")


def test_an_entry_that_no_device_could_use_is_refused(team):
    for arguments, error in [
        (["a b", "--", "cat"], "letters, digits and hyphens"),
        (["a", "--", "./server"], "whole path"),
        (["a", "--", "cat", "{KEY}"], "list KEY as a secret"),
        (["a", "--secret", "KEY=value", "--", "cat"], "only the names"),
        (["a", "--read", "notes", "--", "cat"], "begins with / or ~/"),
        (["a", "--host", "https://example.com", "--", "cat"], "Write a host as"),
        (["a", "--", "cat", "x" * 5000], "at most 4096 bytes"),
    ]:
        refused = team.ctl.broker.run(
            "gateway", *team.gateway.storage, "catalog", "add", *arguments, check=False
        )
        assert refused.returncode == 1 and error in refused.stderr, arguments
    assert "the catalog has no a" in team.ctl.fails("catalog", "add", "a")
