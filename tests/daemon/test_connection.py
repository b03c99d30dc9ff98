"""Dialling, credentials, and the states that a connection's end leads to."""

import stat

import pytest

from harness import wait_for
from harness.backend import KEY, Daemon, all_end


def state_is(name):
    return lambda state: state["connection_state"] == name


def log_in(daemon, token, installation="one", url=None):
    config = f'backend_url = "{url or daemon.url}"\ndevice_id = "laptop"\nclient_access_token = "{token}"\n'
    (daemon.broker.home / "config.toml").write_text(f'{config}client_installation_id = "{installation}"\n')


def test_the_upgrade_and_the_hello_name_the_device(daemon):
    env = {"EDISON_API_KEY": KEY, "SEALGATE_SECRET_KEY": "s3", "BROKER_DEVICE_ID": "loses-to-the-flag"}
    daemon.launch("--backend", daemon.url, "--device-id", "laptop", "--label", "Büro", env=env)
    tunnel = daemon.accept()
    headers = tunnel.socket.request.headers
    assert tunnel.socket.request.path == "/api/v1/stdio-tunnel/ws"
    assert headers["Authorization"] == f"Bearer {KEY}"
    assert headers["User-Agent"].startswith("broker/")
    for brand in ["Edison", "SealGate"]:
        assert [headers[f"X-{brand}-Device-Id"], headers[f"X-{brand}-Secret-Key"]] == ["laptop", "s3"]
    hello = [tunnel.hello[key] for key in ["type", "protocol_version", "label", "currently_running"]]
    assert hello == ["client_hello", 2, "Büro", []]
    assert daemon.state(state_is("connected"))["device_id"] == "laptop"


def test_junk_costs_only_itself(daemon):
    tunnel = daemon.serve(daemon.allow("echo", "exec cat"))
    for junk in ["", "[", "{}", '{"type":"new"}', b"\xff", '{"type":"server_hello"}', "[" * 100_000]:
        tunnel.socket.send(junk)
    for frame in ["7", "[]", '{"a":}', '{"a":"\n"}', '{"a":1}}']:
        tunnel.call("echo", frame)
    tunnel.call("unknown", {"id": 1, "method": "ping"})
    tunnel.send("ping", extra=None)
    tunnel.next("pong")
    assert tunnel.ask("echo", {"id": 2}) == {"id": 2}


def test_servers_outlive_a_reconnect_and_are_not_restarted(daemon):
    echo = daemon.allow("echo", "exec cat")
    tunnel, cat = daemon.serve(echo), daemon.one("cat")
    tunnel.socket.close()
    tunnel = daemon.accept(echo)
    assert tunnel.hello["currently_running"] == ["echo"]
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}
    assert daemon.one("cat") == cat


@pytest.mark.parametrize("status", [401, 403])
def test_a_rejected_credential_waits_for_a_new_one(daemon, status):
    daemon.status = status
    log_in(daemon, "old")
    daemon.launch("--label", "x")
    assert "broker ctl login" in daemon.state(state_is("needs_reauth"))["last_error"]
    daemon.status = None
    log_in(daemon, "new")
    assert daemon.accept().socket.request.headers["Authorization"] == "Bearer new"
    assert daemon.attempts == 2


def test_writing_the_same_settings_again_keeps_the_connection(daemon):
    log_in(daemon, "same")
    daemon.launch("--label", "x")
    tunnel = daemon.accept()
    daemon.state(state_is("connected"))
    (daemon.broker.home / "config.toml").touch()
    log_in(daemon, "same")
    # This change is looked at together with those, or after them.
    daemon.allow("echo", "exec cat")
    wait_for(lambda: "settings reloaded" in daemon.log())
    tunnel.send("ping")
    tunnel.next("pong")
    assert daemon.attempts == 1


def test_a_revoked_credential_stops_the_servers(daemon):
    tunnel, cat = daemon.serve(daemon.allow("echo", "exec cat")), daemon.one("cat")
    tunnel.socket.close(1008, "client credential revoked")
    daemon.state(state_is("needs_reauth"))
    all_end([cat])


def test_another_protocol_asks_for_an_upgrade(daemon):
    daemon.serve().socket.close(1008, "protocol_version mismatch: 3 or later")
    assert "Upgrade broker" in daemon.state(state_is("needs_upgrade"))["last_error"]


def test_the_backends_reason_for_hanging_up_is_shown_as_text(daemon):
    daemon.serve().send("tunnel_error", code="stdio_tunnel_disabled", message="Off\nforged\x1b[2J")
    wait_for(lambda: r"Off\nforged" in daemon.log())
    assert "\x1b" not in daemon.log()
    daemon.accept()


def test_values_belong_to_one_installation(daemon):
    server = daemon.allow("env", 'read x; echo "{\\"is\\":\\"$A\\"}"; exec cat', remote_env=["A"])
    log_in(daemon, "t")
    daemon.launch("--label", "x")
    tunnel = daemon.accept()
    tunnel.send("server_env_update", server_id="env", env={"A": "first"})
    values = daemon.broker.home / "state/values.json"
    assert stat.S_IMODE(wait_for(lambda: values.exists() and values.stat()).st_mode) == 0o600
    for installation, expected in [("two", ""), ("one", "first")]:
        log_in(daemon, "t", installation)
        tunnel = daemon.accept(server)
        assert tunnel.hello["currently_running"] == []
        tunnel.started()
        assert tunnel.ask("env", {}) == {"is": expected}


def test_a_saved_credential_is_not_sent_to_another_backend(daemon):
    other = Daemon(daemon.broker)
    log_in(daemon, "secret")
    daemon.launch("--backend", other.url)
    assert "no credential for" in daemon.state(state_is("needs_reauth"))["last_error"]
    assert other.attempts == 0


@pytest.mark.parametrize(
    "file, text, args, message",
    [
        ("config.toml", "", ["--backend", "http://gateway.example"], "plain http"),
        ("config.toml", "", ["--backend", "https://gateway.example/mcp"], "only its origin"),
        ("config.toml", "", ["--backend", "http://127.0.0.1:9", "--api-key", "a\nb"], "line breaks"),
        ("config.toml", '# backend_url\nbackend_url = "gateway"', [], "config.toml:2: the backend URL"),
        ("config.toml", '\napi_key = "a\\nb"', [], "config.toml:2: the api_key has a character"),
        ("config.toml", f"api_key = {KEY}", [], "config.toml:1: "),
        ("policy.toml", "[servers.a]\ncommand = 'x'\nwirte = []", [], "policy.toml:3: unknown field `wirte`"),
    ],
)
def test_bad_settings_get_one_message(broker, file, text, args, message):
    (broker.home / file).write_text(text)
    done = broker.run("run", *args, check=False)
    assert done.returncode == 1 and message in done.stderr
    assert len(done.stderr.splitlines()) == 1 and KEY not in done.stderr


def test_a_second_daemon_on_the_same_files_is_refused(daemon):
    daemon.serve()
    assert "another broker is running" in daemon.broker.run("run", check=False).stderr
    assert daemon.state()["connection_state"] == "connected"
