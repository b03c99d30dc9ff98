"""A rule's hosts, caps and kind of sandbox: granting them, taking them back, and proposing hosts."""

import json
import shlex

from ctl.test_approve import leave_wish, pending

KEYS = ["network", "hosts", "memory", "processes", "sandbox"]


def limits(ctl, name="s"):
    return {key: value for key, value in ctl.rules()[name].items() if key in KEYS}


def test_grant_only_adds_hosts_and_each_option_can_be_taken_back(ctl):
    ctl("server", "add", "s", "--", "cat")
    for options, expected in [
        ("--host localhost:5432", {"hosts": ["public", "localhost:5432"]}),
        ("--host LOCALHOST:5432 --revoke-host public", {"hosts": ["localhost:5432"]}),
        ("--revoke-host localhost:5432", {"hosts": []}),
        ("--no-network", {"network": False}),
        ("--host *.example.com", {"hosts": ["*.example.com"]}),
        ("--any-host", {"network": True}),
        ("--host db --network", {"network": True}),
        ("--memory 4096M --processes 512", {"network": True, "memory": "4G", "processes": 512}),
        ("--revoke-any-host --no-memory-cap --no-process-cap", {}),
        ("--no-network --basic-sandbox", {"network": False, "sandbox": "basic"}),
        ("--network --sandbox", {"sandbox": True}),
    ]:
        ctl("server", "grant", "s", *options.split())
        assert limits(ctl) == expected, options


def test_a_new_rule_gets_exactly_the_named_hosts_and_they_are_shown_everywhere(ctl):
    options = ["--host", "db.corp:7", "--memory", "2G", "--processes", "9"]
    added = ctl("server", "add", "s", *options, "--", "cat", "redis://localhost")
    assert limits(ctl) == {"hosts": ["db.corp:7"], "memory": "2G", "processes": 9}
    assert "--host public adds the internet" in added.stderr and "--host localhost:6379" in added.stderr
    assert all(text in added.stdout for text in ["db.corp:7", "at most 2G", "at most 9"])
    assert "network: db.corp:7; memory: 2G; processes: 9" in ctl("doctor", check=False).stdout
    record = json.loads(ctl("logs", "--audit").stdout)
    assert (record["hosts"], record["memory"], record["processes"]) == (["db.corp:7"], "2G", 9)


def test_a_bad_or_unenforceable_limit_changes_nothing(ctl):
    ctl("server", "add", "s", "--host", "db", "--", "cat")
    for options, cause in [
        ("--host https://example.com/", "no scheme or path"),
        ("--memory 5", "its unit"),
        ("--processes 0", "--processes"),
        ("--revoke-host other", "not among the hosts"),
        ("--basic-sandbox", "--any-host"),
        ("--no-sandbox", "--any-host"),
        ("--host a --no-network", "cannot be used with"),
    ]:
        assert cause in ctl.fails("server", "grant", "s", *options.split()), options
    assert limits(ctl) == {"hosts": ["db"]}


def test_add_and_import_propose_hosts_and_keep_the_secret_around_them(ctl):
    url = "postgres://app:pl4nted@localhost/app"
    ctl("server", "add", "s", "-e", "REDIS_HOST=10.0.0.5", "--", "cat", url, "https://api.github.com")
    assert limits(ctl) == {"hosts": ["public", "localhost:5432", "10.0.0.5:6379"]}

    settings = ctl.top / "mcp.json"
    settings.write_text(json.dumps({"mcpServers": {"i": {"command": "cat", "env": {"DATABASE_URL": url}}}}))
    ctl("import", settings, "--yes")
    assert limits(ctl, "i") == {"hosts": ["public", "localhost:5432"]}
    assert "pl4nted" not in ctl.said + (ctl.home / "policy.toml").read_text() + ctl("logs", "--audit").stdout

    ctl("server", "add", "off", "--no-network", "--", "cat", url)
    assert limits(ctl, "off") == {"network": False}
    assert "not granted unasked" in ctl("server", "add", "link", "--", "cat", "http://169.254.7.7").stderr
    assert limits(ctl, "link") == {}


def test_a_terminal_is_asked_about_each_host(ctl):
    with ctl.at_terminal("server", "add", "s", "--", "cat", "localhost:1", "localhost:2") as terminal:
        for port, answer in [(1, "n"), (2, "")]:
            terminal.shows(f"connect to localhost:{port}?")
            terminal.type(answer)
        assert terminal.process.wait(30) == 0
    assert limits(ctl) == {"hosts": ["public", "localhost:2"]}


def test_a_host_in_the_backends_request_is_pointed_out_and_not_granted(ctl):
    leave_wish(ctl, args=["redis://localhost"])
    shown = pending(ctl)["s"]
    assert "approve it with --host public --host localhost:6379" in shown["review"]
    wider = ["--host", "localhost:6379", "--memory", "1G"]
    assert "not what was shown" in ctl.fails("server", "approve", "s", *wider, "--digest", shown["digest"])
    ctl("server", "approve", "s", "--digest", shown["digest"])
    assert limits(ctl) == {}

    command = ctl.fails("server", "approve", "s", *wider).split("run: broker ctl ")[1]
    ctl(*shlex.split(command))
    assert limits(ctl) == {"hosts": ["public", "localhost:6379"], "memory": "1G"}
