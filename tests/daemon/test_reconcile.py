"""What the backend wants, what the policy allows, and what then runs."""

import json
import os

import pytest

from harness import wait_for
from harness.backend import all_end, write_policy

SHOW = 'while read x; do echo "{\\"saw\\":\\"$A $B $0\\"}"; done'


def test_a_missing_program_is_a_failed_spawn_and_calls_to_it_fail(daemon):
    server = daemon.allow("gone", "/no/such/program", "x")
    daemon.launch()
    tunnel = daemon.accept(server)
    assert "/no/such/program was not found" in tunnel.failed()
    tunnel.call("gone", {"id": "a", "method": "ping"})
    while (frame := json.loads(tunnel.next_text())).get("code") != "server_unavailable":
        assert frame["type"] != "mcp_frame"
    assert frame["related_jsonrpc_id"] == "a"


def test_a_death_is_told_once_after_the_last_reply_and_the_server_comes_back(daemon):
    script = 'read x; echo "$x"; echo "bad key $A" >&2; echo "password=other" >&2; exit 3'
    server = daemon.allow("once", script, remote_env=["A"])
    tunnel = daemon.serve({**server, "env": {"A": "planted-value"}})
    for _ in range(2):
        assert tunnel.ask("once", {"id": 1}) == {"id": 1}
        message = tunnel.next("server_offline")["message"]
        assert message == "once exited with status 3.\nIts last output:\nbad key ***"
        tunnel.started()
    assert "bad key ***" in daemon.log("child-once") and "planted" not in daemon.log("child-once")
    (state,) = daemon.state(lambda state: state["servers"][0]["restarts"] == 2)["servers"]
    assert state["last_error"] == "once exited with status 3."


def test_only_a_change_restarts_a_server(daemon):
    server = daemon.allow("show", SHOW, remote_env=["A"])
    tunnel = daemon.serve(server)
    tunnel.want(server)
    assert tunnel.ask("show", {}) == {"saw": "  /bin/sh"}
    tunnel.want({**server, "env": {"A": "1"}})
    # Sent while the new process is on its way, so it must wait for that one.
    tunnel.call("show", {})
    tunnel.started()
    assert tunnel.next("mcp_frame")["frame"] == {"saw": "1  /bin/sh"}


def test_values_merge_and_are_forgotten_with_the_server(daemon):
    modes = {"MODE": {"one_of": ["a", "b"]}}
    server = daemon.allow("show", "/bin/sh", "-c", SHOW, "{MODE}", remote_env=["A", "B"], placeholders=modes)
    tunnel = daemon.serve()
    tunnel.send("server_spec_update", server_id="show", env={"A": "1"}, templated_args={"{MODE}": "b"})
    tunnel.want(server)
    tunnel.started()
    tunnel.send("server_env_update", server_id="show", env={"B": "2"})
    tunnel.started()
    assert tunnel.ask("show", {}) == {"saw": "1 2 b"}
    tunnel.send("server_spec_update", server_id="show", templated_args={"{MODE}": "c"})
    assert "must be one of" in tunnel.failed()
    tunnel.send("desired_state_update", removed=["show"], added=[server])
    assert "{MODE} has no value" in tunnel.failed()


@pytest.mark.parametrize("how", ["removed", "disabled", "absent"])
def test_a_server_that_is_no_longer_wanted_stops(daemon, how):
    server = daemon.allow("echo", "exec cat")
    tunnel, cat = daemon.serve(server), daemon.one("cat")
    if how == "removed":
        tunnel.send("desired_state_update", removed=["echo"])
    elif how == "disabled":
        tunnel.want({**server, "enabled": False})
    else:
        tunnel.send("server_hello", protocol_version=2, servers=None)
    all_end([cat])
    daemon.state(lambda state: state["servers"] == [])
    tunnel.send("ping")
    tunnel.next("pong")


@pytest.mark.parametrize(
    "change",
    [{"name": "x", "server_id": "x"}, {"args": ["-c", "cat"]}, {"env": {"ENV": "x"}}, {"working_dir": "/"}],
    ids=str,
)
def test_what_the_policy_does_not_allow_is_refused_and_waits(daemon, change):
    server = {**daemon.allow("echo", "exec cat"), **change}
    daemon.launch()
    assert f"broker ctl server approve {server['name']}" in daemon.accept(server).failed()
    assert daemon.state(lambda state: state["servers"])["servers"][0]["awaits_approval"]
    assert [record["event"] for record in daemon.audit()] == ["refusal"]
    assert not daemon.family("broker-keeper")


def test_the_policy_is_followed_live_and_a_bad_edit_changes_nothing(daemon):
    server = daemon.allow("echo", "exec cat")
    write_policy(daemon.broker, {})
    daemon.launch()
    tunnel = daemon.accept(server)
    tunnel.failed()
    write_policy(daemon.broker, daemon.rules)
    tunnel.started()

    with open(daemon.broker.home / "policy.toml", "a") as policy:
        policy.write("network = maybe\n")
    assert "policy.toml:4: " in daemon.state(lambda state: state["policy_error"])["policy_error"]
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}

    write_policy(daemon.broker, {})
    assert "no longer allows" in tunnel.next("server_offline")["message"]
    tunnel.failed()
    assert not daemon.family("cat")
    daemon.state(lambda state: not state["policy_error"])


def test_a_linked_policy_is_followed_when_its_target_is_moved_aside_and_written_anew(daemon):
    """Emacs saves like that."""
    server = daemon.allow("echo", "exec cat")
    target = daemon.broker.top / "dotfiles/policy.toml"
    target.parent.mkdir(mode=0o755)
    (daemon.broker.home / "policy.toml").rename(target)
    (daemon.broker.home / "policy.toml").symlink_to(target)
    tunnel = daemon.serve(server)
    for _ in range(2):
        rules = target.read_text()
        target.rename(target.with_suffix(".old"))
        target.write_text(rules.replace("exec cat", "exec cat -u"))
        tunnel.next("server_offline")
        assert "approve" in tunnel.failed()
        target.with_suffix(".old").rename(target)
        tunnel.started()


def test_a_refusal_is_forgotten_at_the_start_even_if_it_begins_with_the_servers_name(daemon):
    server = daemon.allow("the", "exec cat")
    write_policy(daemon.broker, {})
    daemon.launch()
    assert daemon.accept(server).failed().startswith("the device's policy")
    write_policy(daemon.broker, daemon.rules)
    state = daemon.state(lambda state: [server["state"] for server in state["servers"]] == ["running"])
    assert state["servers"][0]["last_error"] is None


def test_a_command_that_is_a_named_pipe_holds_up_no_other_server(daemon):
    pipe = daemon.broker.top / "pipe"
    os.mkfifo(pipe)
    stuck = daemon.allow("stuck", pipe, "x")
    tunnel = daemon.serve(daemon.allow("echo", "exec cat"))
    tunnel.want(stuck)
    assert "is not executable" in tunnel.failed()
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}


def test_256_servers_run_and_one_more_is_refused(daemon):
    servers = [daemon.allow(f"s{n}", "/bin/cat", "-") for n in range(257)]
    tunnel = daemon.serve(*servers[:256])
    tunnel.want(servers[256])
    assert "256 servers" in tunnel.failed()
    assert tunnel.ask("s255", {"id": 1}) == {"id": 1}
    wait_for(lambda: len(daemon.family("cat")) == 256)


def test_an_oversized_description_or_value_fails_only_its_server(daemon):
    echo = daemon.allow("echo", "exec cat")
    tunnel = daemon.serve(echo)
    for size in [100_000, 10_000_000]:
        tunnel.want({**echo, "server_id": "big", "name": "big", "args": ["x" * size]})
        assert "64 KiB" in tunnel.failed()
        tunnel.send("server_env_update", server_id="big", env={"A": "xx" * size})
        assert "128 KiB" in tunnel.failed()
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}
