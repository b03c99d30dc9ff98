"""Kernels with the first Landlock, or none: what runs there, and what the owner is told."""

import json
import subprocess

import pytest

from harness import TOOLS
from harness.stdio import USER

EVERYTHING = TOOLS / "node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
SERVER = ["--read", TOOLS / "node", "--", "node", EVERYTHING, "stdio"]
UP = ["up", "--listen", "127.0.0.1:0", "--json"]


def serves(broker, *options):
    """`broker up` prints its line only once the command's server has listed its tools."""
    up = broker.start(*UP, *options, *SERVER, stdout=subprocess.PIPE)
    return "url" in json.loads(up.stdout.readline())


def refusal(broker, *command):
    done = broker.run(*command, check=False)
    assert done.returncode == 1
    return done.stdout + done.stderr


def test_without_landlock_the_daemon_dials_nobody(daemon):
    daemon.allow("echo", "exec cat")
    daemon.launch(env={"BROKER_LANDLOCK_ABI": "0"})
    assert "has no Landlock" in daemon.state(lambda state: state["last_error"])["last_error"]
    assert daemon.attempts == 0
    daemon.broker.env["BROKER_LANDLOCK_ABI"] = "0"
    assert "--no-sandbox" in refusal(daemon.broker, "stdio", "--server", "echo", *USER)


@pytest.mark.parametrize(
    "command", [UP, ["ctl", "install"], ["ctl", "install", "--local"], ["ctl", "doctor"]]
)
def test_without_landlock_each_way_in_names_the_weaker_choice(broker, command):
    broker.env["BROKER_LANDLOCK_ABI"] = "0"
    said = refusal(broker, *command)
    assert "has no Landlock" in said and "BROKER_WITHOUT_LANDLOCK=1" in said and "--no-sandbox" in said
    assert not (broker.top / ".config/systemd").exists()


def test_without_landlock_both_choices_are_needed(broker):
    broker.env |= {"BROKER_LANDLOCK_ABI": "0", "BROKER_WITHOUT_LANDLOCK": "1"}
    assert "--no-sandbox" in refusal(broker, *UP, *SERVER)
    up = broker.start(*UP, "--no-sandbox", *SERVER[2:], stdout=subprocess.PIPE)
    assert "url" in json.loads(up.stdout.readline())
    assert "without Landlock" in broker.run("ctl", "status").stdout


def test_the_choice_changes_nothing_where_there_is_landlock(broker):
    said = broker.run("ctl", "doctor", "--self-test", env={"BROKER_WITHOUT_LANDLOCK": "1"}).stdout
    assert "ok    tunneld      can't read your other files" in said


def test_the_first_landlock_runs_the_basic_sandbox_only(broker):
    broker.env["BROKER_LANDLOCK_ABI"] = "1"
    said = refusal(broker, *UP, *SERVER)
    assert "Linux 5.19" in said and "--basic-sandbox" in said
    assert serves(broker, "--basic-sandbox")
