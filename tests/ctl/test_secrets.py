"""What the backend is told of a command, and what stays out of policy.toml."""

import json
import shlex
import sqlite3

from ctl.owner import call
from harness import wait_for
from harness.stack import Gateway

GUESSED = [
    ["-u", "app", "-p", "hush1"],
    ["-pHush2"],
    ["--password", "-Hush3"],
    ["--user", "app:hush4"],
    ["jdbc:oracle:thin:app/hush5@db.example:1521/orcl"],
    ["app:hush6@tcp(db.example:3306)/shop"],
    ["postgresql://app:hush7/x@db.example/shop"],
    ["--extra=--token hush8"],
]
UNGUESSED = ["plain1", "--region", "plain2", "--login=plain3", "-xplain4"]


def wanted(gateway, name):
    """The arguments that the gateway has for a server, and whether it is approved."""
    with sqlite3.connect(f"file:{gateway.data}/gateway.db?mode=ro", uri=True) as database:
        args, approved = database.execute(
            "SELECT args, approved FROM servers WHERE name = ?", [name]
        ).fetchone()
    return json.loads(args), bool(approved)


def test_no_value_reaches_the_backend_and_the_server_gets_them_all(ctl, online):
    args = [word for words in GUESSED for word in words] + UNGUESSED
    ctl("server", "add", "a", "--host", "public", "--", *ctl.probe, *args)
    assert wait_for(lambda: call(online, online.token, "a"), 60)["args"] == args
    sent = " ".join(wanted(online, "a")[0])
    assert "hush" not in sent.lower() and "plain" not in sent
    assert ctl.probe[1] in sent and "--region {ARG_" in sent and "--login={ARG_" in sent
    assert "hush" not in (ctl.home / "policy.toml").read_text().lower() + ctl.said.lower()


def test_a_shells_command_line_keeps_all_but_its_secrets(ctl, online):
    probe = shlex.join(ctl.probe)
    line = f"TOKEN='hush 1' exec {probe} --api-key hush2 -p \"hush 3\" $USER"
    ctl("server", "add", "a", "--read", ctl.folder("code"), "--", "bash", "-c", line)
    assert ctl.rules()["a"]["args"][1] == (
        f"TOKEN='{{TOKEN}}' exec {probe} --api-key {{API_KEY}} -p \"{{SECRET}}\" $USER"
    )
    seen = wait_for(lambda: call(online, online.token, "a"), 60)
    assert (seen["env"]["TOKEN"], seen["args"][:4]) == ("hush 1", ["--api-key", "hush2", "-p", "hush 3"])
    assert probe not in wanted(online, "a")[0][1]


def test_a_server_that_was_approved_with_its_values_stays_approved(ctl):
    gateway = Gateway(ctl.broker)
    token, key = gateway.add_user("ann"), gateway.device_key("ann", "laptop")
    ctl("server", "add", "a", "--", *ctl.probe, "--region", "plain")
    gateway.request_server(key, "a", *ctl.probe, "--region", "plain")
    gateway.admin("server", "approve", "a", "--user", "ann")
    ctl("login", "--backend", gateway.url, "--api-key", "-", "--device-id", "laptop", input=key)
    ctl.start_daemon()
    assert wait_for(lambda: call(gateway, token, "a"), 60)["args"] == ["--region", "plain"]

    assert "has approved" in ctl("server", "submit", "a").stdout
    assert wanted(gateway, "a") == ([ctl.probe[1], "--region", "{ARG_3}"], True)
    ctl("server", "update", "a", "--", *ctl.probe, "--zone", "plain")
    assert wanted(gateway, "a") == ([ctl.probe[1], "--zone", "{ARG_3}"], False)


def test_no_withheld_package_takes_over_an_approval(broker):
    gateway = Gateway(broker)
    gateway.add_user("ann")
    key = gateway.device_key("ann", "laptop")
    gateway.request_server(key, "a", "npx", "-y", "good")
    refused = broker.run("gateway", *gateway.storage, "server", "approve", "a", "--command=npx", check=False)
    assert refused.returncode == 1 and "now for: npx -y good" in refused.stderr
    gateway.admin("server", "approve", "a", "--command=npx -y good")
    assert wanted(gateway, "a") == (["-y", "good"], True)
    gateway.request_server(key, "a", "npx", "-y", "{ARG_2}")
    assert wanted(gateway, "a") == (["-y", "{ARG_2}"], False)


def test_an_approval_puts_withheld_values_back_and_invents_none(ctl, online):
    def review():
        return wait_for(lambda: json.loads(ctl("server", "pending", "--json").stdout), 30)[0]

    ctl("server", "add", "a", "--", *ctl.probe, "--region", "plain")
    online.request_server(online.key, "a", *ctl.probe, "--region", "{ARG_3}", "-v")
    ctl("server", "approve", "a", "--digest", review()["digest"])
    assert ctl.rules()["a"]["args"] == [ctl.probe[1], "--region", "plain", "-v"]
    assert wait_for(lambda: call(online, online.token, "a"), 60)["args"] == ["--region", "plain", "-v"]

    online.request_server(online.key, "b", *ctl.probe, "{ARG_2}")
    wait_for(lambda: ctl.status()["awaiting_approval"] == ["b"], 30)
    assert "doesn't have" in review()["error"]
