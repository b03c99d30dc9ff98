"""From login to logout, against the real gateway and daemon."""

import json

import psutil

from ctl.owner import call
from harness import ACCOUNT, program, running, wait_for
from harness.cluster import listening
from harness.files import files_with
from harness.stack import Gateway
from harness.tls import Authority

DATABASE = "postgres://app:pl4nted-pw@localhost/app"


def journey(ctl, gateway, while_connected=lambda: None):
    token, notes = gateway.add_user("ann"), ctl.folder("my notes")
    (notes / "a.txt").write_text("hello")
    (ctl.top / "other.txt").write_text("not granted")
    ctl.start_daemon()
    ctl.connection_becomes("needs_reauth")

    ctl.log_in(gateway, "ann")
    ctl.connection_becomes("connected")
    key = ctl.config()["client_access_token"]
    assert (ctl.home / "config.toml").stat().st_mode & 0o777 == 0o600

    added = ctl(
        "server", "add", "db", "-e", "API_TOKEN=pl4nted-env", "--", *ctl.probe, "./my notes", DATABASE
    )
    assert "waits for the backend's admin" in added.stdout
    assert [row["backend"] for row in json.loads(ctl("server", "list", "--json").stdout)] == ["pending"]
    assert call(gateway, token, "db") is None
    assert "has not asked for db" in ctl("status").stdout and ctl.status()["not_started"] == ["db"]
    gateway.admin("server", "approve", "db")
    report = wait_for(lambda: call(gateway, token, "db", path=str(notes / "a.txt")), 60)
    assert (report["uid"], report["text"]) == (ACCOUNT.pw_uid, "hello")
    assert (report["args"], report["env"]["API_TOKEN"]) == ([str(notes), DATABASE], "pl4nted-env")
    assert call(gateway, token, "db", path=str(ctl.top / "other.txt"))["text"] == "PermissionError"

    assert ctl.status()["not_started"] == []
    connected_at = ctl.status()["last_connected_at"]
    assert "FAIL" not in ctl("doctor").stdout
    assert ctl("status").stdout.count("running") == 2
    assert ctl.status()["last_connected_at"] == connected_at
    while_connected()
    ctl("logs")
    ctl("logs", "--audit")

    server = psutil.Process(report["pid"])
    assert "note" not in ctl("logout").stderr
    ctl.connection_becomes("needs_reauth")
    wait_for(lambda: not running(server))
    assert call(gateway, token, "db") is None
    assert ctl.config()["backend_url"] == gateway.url
    assert "refuses this key" in ctl.fails("login", "--api-key", key)

    for planted in ["pl4nted-pw", "pl4nted-env", key]:
        assert planted not in ctl.said
        assert files_with(planted, ctl.top) <= {"secrets.json"}


def test_login_add_approve_call_logout(ctl):
    journey(ctl, Gateway(ctl.broker))


def start_tinyproxy(broker):
    port, settings = broker.reserve_port(), broker.top / "tinyproxy.conf"
    settings.write_text(
        f"Listen 127.0.0.1\nPort {port}\nBasicAuth me pr0xy-pw\nLogLevel Connect\nTimeout 60\n"
    )
    proxy = broker.launch([program("tinyproxy"), "-d", "-c", settings], log=broker.top / "tinyproxy.log")
    wait_for(lambda: listening(port))
    return proxy, port


def test_the_same_through_a_proxy_with_a_password_and_a_private_ca(ctl):
    gateway = Gateway(ctl.broker, pem=Authority(ctl.top).issue())
    proxy, port = start_tinyproxy(ctl.broker)
    login = ["login", "--backend", gateway.url, "--no-open"]
    assert "BROKER_CA_FILE" in ctl.fails(*login)
    wrong = {"BROKER_CA_FILE": "ca.pem", "HTTPS_PROXY": f"http://me:wrong-pw@127.0.0.1:{port}"}
    assert "can't reach" in ctl.fails(*login, env=wrong)

    # From here on the settings are in no process's environment: `install` has to have carried them over.
    settings = {"BROKER_CA_FILE": "ca.pem", "HTTPS_PROXY": f"http://me:pr0xy-pw@127.0.0.1:{port}"}
    ctl("install", "--output", "units", env=settings)
    assert all("pr0xy-pw" not in unit.read_text() for unit in (ctl.top / "units").iterdir())

    def only_the_proxy_reaches_the_gateway():
        clients = {
            link.raddr.port for link in gateway.process.net_connections() if link.status == "ESTABLISHED"
        }
        assert clients & {link.laddr.port for link in proxy.net_connections()}
        assert "through the proxy" in ctl("doctor").stdout
        assert "proxy" in ctl("doctor", env=wrong, check=False).stdout.split("FAIL")[1]
        assert "reached directly" in ctl("doctor", env={**wrong, "NO_PROXY": "127.0.0.1"}).stdout

    journey(ctl, gateway, only_the_proxy_reaches_the_gateway)
    assert "pr0xy-pw" not in ctl.said and "wrong-pw" not in ctl.said


def test_grant_restart_secret_and_remove_reach_the_running_server(ctl, online):
    def report_with(condition):
        return wait_for(
            lambda: (now := call(online, online.token, "p", path=file)) and condition(now) and now, 60
        )

    file = str(ctl.folder("data") / "a.txt")
    (ctl.top / "data/a.txt").write_text("hello")
    ctl("server", "add", "p", "--command", ctl.probe[0], "--arg", ctl.probe[1], "--arg", "--flag")
    assert report_with(lambda now: now["text"] == "PermissionError")["args"] == ["--flag"]
    ctl("server", "grant", "p", "--read", "data")
    report_with(lambda now: now["text"] == "hello")
    ctl("server", "secret", "set", "p", "KEY", input="two\nlines\r\n")
    report_with(lambda now: now["env"].get("KEY") == "two\nlines")
    ctl("server", "secret", "unset", "p", "KEY")
    ctl("server", "grant", "p", "--revoke", "data")
    before = report_with(lambda now: "KEY" not in now["env"] and now["text"] == "PermissionError")
    ctl("server", "restart", "p")
    server = psutil.Process(report_with(lambda now: now["pid"] != before["pid"])["pid"])
    (state,) = ctl.status()["servers"]
    assert state["uptime_seconds"] >= 0 and state["confinement"] != "none"

    ctl("server", "add", "q", "--", *ctl.probe)
    assert "from the backend" in ctl("server", "remove", "q").stdout
    assert [row["name"] for row in json.loads(ctl("server", "list", "--json").stdout)] == ["p"]

    online.kill()
    assert "may still list it" in ctl("server", "remove", "p").stderr
    wait_for(lambda: not running(server))


def test_status_tells_health_and_is_never_connected_without_a_daemon(ctl, online):
    assert ctl("status").returncode == 0
    ctl("server", "add", "bad", "--", "sh", "-c", "printf 'gave \\033[2Jup\\n' >&2; exit 7")
    wait_for(lambda: "crashed" in ctl("status", check=False).stdout, 30)
    wait_for(lambda: ctl("status", check=False).returncode == 1)
    wait_for(lambda: "gave" in ctl("logs", "bad", check=False).stdout)
    assert "\x1b" not in ctl.said

    online.daemon.kill()
    online.daemon.wait()
    assert json.loads((ctl.home / "state.json").read_text())["connection_state"] == "connected"
    done = ctl("status", check=False)
    assert (done.returncode, "connected" in done.stdout) == (3, False)
    assert [ctl.status()[key] for key in ["connection_state", "healthy", "servers"]] == ["stopped", False, []]
