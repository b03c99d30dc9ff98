"""Planted secrets, and every place on a device where they must not turn up."""

import contextlib

import psutil
import pytest

from harness import wait_for
from harness.files import contents

TALKER = 'echo "$OWNERS $BACKENDS $HTTPS_PROXY" >&2; echo "$OWNERS $BACKENDS"; read _ && exit 1'


def test_no_secret_is_in_a_log_state_file_report_or_process_list(daemon):
    broker, login = daemon.broker, f'backend_url = "{daemon.url}"\ndevice_id = "laptop"\n'
    login += 'client_access_token = "planted-token"\nedison_secret_key = "planted-key"\n'
    (broker.home / "config.toml").write_text(login)
    talker, quiet = (
        daemon.allow("talker", TALKER, remote_env=["BACKENDS"], network=True),
        daemon.allow("quiet", "exec cat", tools={"deny": ["x"]}),
    )
    broker.run("ctl", "server", "secret", "set", "talker", "OWNERS", input="planted-by-owner\n")
    env = {"BROKER_LOG": "trace", "HTTPS_PROXY": "http://me:planted-password@127.0.0.1:1"}
    output = broker.top / "output"
    daemon.process = broker.start("run", env=env, log=output)

    tunnel = daemon.accept(quiet)
    tunnel.started()
    call = {"id": 1, "method": "tools/call", "params": {"name": "t", "arguments": {"a": "planted-argument"}}}
    assert tunnel.ask("quiet", call) == call
    tunnel.want({**talker, "env": {"BACKENDS": "planted-by-backend"}})
    tunnel.started()
    wait_for(lambda: daemon.log("child-talker").count("***") >= 5)
    tunnel.send("server_env_update", server_id="quiet", env="planted-in-a-bad-frame")
    tunnel.socket.send('{"type":"server_env_update","env":{"A":"planted-in-a-cut-frame')
    tunnel.want({**quiet, "server_id": "other", "name": "other", "env": {"A": "planted-but-refused"}})
    places = {"refusal": tunnel.failed()}
    for process in daemon.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            places[process.pid] = str(process.cmdline())
    tunnel.call("talker", {})
    places["obituary"] = tunnel.next("server_offline")["message"]
    assert "***" in places["obituary"]
    for args in [
        ["status"],
        ["status", "--json"],
        ["logs"],
        ["server", "pending"],
        ["server", "grant", "talker"],
    ]:
        done = broker.run("ctl", *args, check=False, env=env)
        places[str(args)] = done.stdout + done.stderr

    stores = {"config.toml", "secrets.json", "values.json"}
    files = contents(broker.home) | {output: output.read_bytes()}
    places |= {path.name: content.decode() for path, content in files.items() if path.name not in stores}
    assert {"daemon.log", "audit.log", "child-talker.log", "state.json", "pending.json"} <= places.keys()
    assert not {place: text for place, text in places.items() if "planted" in text}


@pytest.mark.parametrize(
    "name, line",
    [
        ("config.toml", "api_key = 73910257"),
        ("config.toml", "api_key = k73910257"),
        ("config.toml", 'api_key = "k73910257'),
        ("config.toml", 'scopes = "k73910257"'),
        ("config.toml", 'backend_url = "https://me:73910257@example.com"'),
        ("policy.toml", 'servers.s = { command = "cat", env = "KEY=73910257" }'),
        ("policy.toml", 'servers.s = { command = "cat", args = "--key 73910257" }'),
    ],
)
def test_a_mistake_in_a_file_gets_its_line_and_its_value_is_not_quoted(broker, name, line):
    (broker.home / name).write_text(f"# mine\n{line}\n")
    output = broker.top / "output"
    broker.start("run", log=output)
    wait_for(lambda: f"{name}:2: " in output.read_text())
    assert "73910257" not in output.read_text()
