"""The grants and limits of the command that is given to `broker up`."""

import json
import subprocess

import pytest

SERVER = ["broker", "stdio", "--only", "system/os-release"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--env DB=postgres://localhost/app", {"hosts": ["public", "localhost:5432"]}),
        ("--host db:7 --memory 1G --processes 64", {"hosts": ["db:7"], "memory": "1G", "processes": 64}),
        ("--basic-sandbox --env DB=postgres://localhost/app", {"hosts": None, "sandbox": "basic"}),
    ],
)
def test_the_commands_rule_has_what_the_options_and_variables_name(broker, options, expected):
    arguments = ["--json", "--listen", "127.0.0.1:0", *options.split(), "--", *SERVER]
    assert json.loads(broker.start("up", *arguments, stdout=subprocess.PIPE).stdout.readline())["url"]
    rule = json.loads((broker.home / "state/guest.json").read_text())["rule"]
    assert {key: rule[key] for key in expected} == expected


def test_a_grant_without_a_command_is_refused(broker):
    done = broker.run("up", "--host", "db", check=False)
    assert done.returncode != 0 and "broker ctl server grant" in done.stderr
