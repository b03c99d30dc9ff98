"""A program can tell the daemon's failures apart without reading their messages."""

import pytest

from harness.backend import all_end


def reported_kind(tunnel):
    """The kind of the next failed start, on which both of its frames must agree."""
    result, error = tunnel.next("server_spawn_result"), tunnel.next("spawn_failed")
    assert not result["ok"] and result["failure_kind"] == error["failure_kind"]
    return result["failure_kind"]


@pytest.mark.parametrize(
    "change, kind",
    [
        pytest.param({"args": ["-c", "cat"]}, "unapproved", id="other arguments"),
        pytest.param({"name": "other"}, "bad_name", id="a name that is not the id"),
        pytest.param({"server_id": "x" * 65}, "bad_name", id="a long id"),
        pytest.param({"args": ["x" * (100 << 10)]}, "over_limit", id="too large for the spawner"),
        pytest.param({"args": ["x" * (300 << 10)]}, "over_limit", id="too large to pass on"),
    ],
)
def test_a_refused_server_says_which_refusal_it_was(daemon, change, kind):
    server = {**daemon.allow("echo", "exec cat"), **change}
    daemon.launch()
    assert reported_kind(daemon.accept(server)) == kind


def test_a_missing_value_is_told_from_a_bad_one(daemon):
    server = daemon.allow("echo", "/bin/echo", "{MODE}", placeholders={"MODE": {"one_of": ["a"]}})
    daemon.launch()
    tunnel = daemon.accept(server)
    assert reported_kind(tunnel) == "missing_value"
    tunnel.send("server_spec_update", server_id="echo", templated_args={"{MODE}": "b"})
    assert reported_kind(tunnel) == "bad_value"


def test_a_server_that_is_allowed_but_cannot_start_is_no_refusal(daemon):
    server = daemon.allow("gone", daemon.broker.top / "no-such-program", "--stdio")
    daemon.launch()
    assert reported_kind(daemon.accept(server)) == "not_started"


def test_a_bad_setting_stops_the_servers_and_asks_for_no_login(daemon):
    daemon.serve(daemon.allow("echo", "exec cat"))
    cat, config = daemon.one("cat"), daemon.broker.home / "config.toml"
    config.write_text('backend_url = "gateway"\n')
    state = daemon.state(lambda state: state["connection_state"] == "bad_settings")
    assert "config.toml:1: the backend URL" in state["last_error"]
    all_end([cat])
    assert "needs corrected settings" in daemon.broker.run("ctl", "status", check=False).stdout
    config.write_text("")
    daemon.accept()
    daemon.state(lambda state: state["connection_state"] == "connected")
