"""The harness's own promises: a failure explains itself, a port stays reserved, and downloads are pinned."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import REPO


@pytest.fixture
def report(binaries):
    """Runs pytest on failing_on_purpose.py, and returns what it prints."""

    def run(*options):
        command = [
            sys.executable,
            "-m",
            "pytest",
            "--tb=short",
            Path(__file__).with_name("failing_on_purpose.py"),
        ]
        env = {**os.environ, "BROKER_TEST_PROGRAMS": str(binaries)}
        return subprocess.run([*command, *options], env=env, capture_output=True, text=True).stdout

    return run


def section(report, title):
    """The text under the heading that has `title` in it."""
    found = re.search(
        rf"^-+ [^\n]*{re.escape(title)}[^\n]* -+\n(.*?)^(?:-+ [^\n]* -+|=+ [^\n]*)$", report, re.M | re.S
    )
    assert found, report
    return found[1]


def test_a_failure_shows_the_last_messages_and_the_logs_of_gateway_daemon_and_server(report):
    text = report("-k", "test_call")
    assert re.search(
        r"POST /mcp/s.*in the request.*\nreceived from /mcp/s.*'error'", section(text, "last sent")
    )
    assert "device connected" in section(text, "`broker gateway")
    assert "s started" in section(text, "`broker run")
    assert "the disk is on fire" in section(text, "child-s.log")
    assert "connection_state" in section(text, "state.json")


def test_a_wait_that_ends_shows_its_condition_and_what_that_looked_at(report):
    text = report("-k", "test_wait")
    assert re.search(r'waiting for\nE +wait_for\(lambda: "never logged" in daemon.log\(\)', text), text
    assert re.search(r"last value was False\nE +Daemon.log\(\) returned .*echo started", text), text
    assert re.search("the backend received: .*in a frame", section(text, "last sent"))
    assert "echo started" in section(text, "`broker run")


def test_a_fixture_that_fails_shows_its_exception_and_the_stderr_of_what_it_started(report):
    text = report("-k", "test_setup")
    assert re.search(r"ZeroDivisionError.*\nE +--- `sh -c .*`, exited with 7\nE +LAST WORDS", text), text


def test_long_tests_are_counted_when_left_out_and_run_alone_when_asked_for(report):
    for workers in ["0", "1"]:
        assert "Tests left to `tests/run --long`: 1\n" in report("-k", "test_long", "--numprocesses", workers)
    text = report("--long")
    assert "Failed: the long test ran" in text and "1 failed, 3 deselected" in text


def test_a_reserved_port_is_never_drawn_by_another_socket_and_refuses_connections(broker):
    reserved = {broker.reserve_port() for _ in range(200)}
    # If these were free again, about a hundred of the draws would hit one of them.
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in reserved
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", reserved.pop()))


@pytest.mark.parametrize("name", ["conda", "darwin", "lint", "python", "rattler"])
def test_a_lock_has_all_of_its_list_and_names_no_host(name):
    wanted, lock = ((REPO / f"tests/needs/{name}.{kind}").read_text() for kind in ["txt", "lock"])
    for line in wanted.split():
        package, version = re.fullmatch(r"([\w-]+)=*(.*)", line).groups()
        assert re.search(rf"(^| ){package}(==| ){re.escape(version)}", lock, re.M), "run tests/needs/lock"
    assert "://" not in lock


def test_the_npm_lock_has_a_hash_for_each_package_and_names_no_registry():
    packages = json.loads((REPO / "tests/node/package-lock.json").read_text())["packages"]
    wanted = json.loads((REPO / "tests/node/package.json").read_text())["dependencies"]
    assert packages.pop("")["dependencies"] == wanted, "run tests/needs/lock"
    assert [name for name, entry in packages.items() if "resolved" in entry or "integrity" not in entry] == []
