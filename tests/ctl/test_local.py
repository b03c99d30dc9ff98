"""`broker up` as a service, alone and beside a daemon that is logged in."""

import json
import socket
import subprocess
from types import SimpleNamespace

from ctl.owner import call
from harness import running, wait_for
from harness.stack import Gateway, web
from harness.stdio import AS_ACCOUNT


def report(person, url, server):
    token = (person.state / "gateway/client-token").read_text()
    return call(SimpleNamespace(url=url.removesuffix("/mcp")), token, server)


def test_the_service_serves_shows_its_url_and_dashboard_and_asks_for_no_login(person):
    url = person.install_local()
    assert person.rules() == {} and url in person("status").stdout
    assert url in person("server", "add", "p", "--", *person.probe).stdout
    wait_for(lambda: report(person, url, "p"), 60)
    wait_for(lambda: json.loads(person("server", "list", "--json").stdout)[0]["tool_count"] == 1)
    person("server", "submit", "p")
    assert url in person("doctor").stdout

    browser = person.write(
        "browser", '#!/bin/sh\necho "$1" > "$HOME/opening" && mv "$HOME/opening" "$HOME/opened"\n'
    )
    browser.chmod(0o755)
    link = person("dashboard", env={"BROWSER": str(browser)}).stdout
    wait_for((person.account_home / "opened").exists)
    assert (person.account_home / "opened").read_text() == link
    assert link.startswith(url.removesuffix("mcp")) and web.get(link.strip()).status_code < 400
    assert "stop" not in person("install", "--local").stderr and person.status()["url"] == url

    def device_keys():
        listed = json.loads(person.broker.run("gateway", "token", "list", "--json", **AS_ACCOUNT).stdout)
        return [it["id"] for it in listed if it["kind"] == "device"]

    [revoked] = device_keys()
    person.broker.run("gateway", "token", "revoke", revoked, **AS_ACCOUNT)
    wait_for(lambda: device_keys() not in ([], [revoked]), 60)
    wait_for(lambda: person("doctor", check=False).returncode == 0 and report(person, url, "p"), 60)

    person.service.terminate()
    assert person.service.wait(30) == 0
    stopped = person("status", check=False)
    assert stopped.returncode == 3 and url in stopped.stdout
    assert "install --local" in person("doctor", check=False).stdout
    assert "login" not in person.said.replace(link, "").lower()
    journal = (person.top / "service.out").read_text()
    assert url in journal and "brk" not in journal and "?" not in journal

    person("uninstall")
    asked = ["daemon-reload", "enable broker-up.service", "restart broker-up.service"] * 2
    asked += ["disable --now broker-up.service", "daemon-reload"]
    assert (person.account_home / "asked").read_text().splitlines() == [f"--user {it}" for it in asked]
    assert person.status()["url"] is None


def test_it_runs_beside_a_daemon_that_is_logged_in(person):
    gateway = Gateway(person.broker, "--auto-approve")
    token, key = gateway.add_user("ann"), gateway.device_key("ann", "laptop")
    url = person.install_local()
    local_pair = person.service.children()
    person("login", "--backend", gateway.url, "--api-key", "-", "--device-id", "laptop", input=key)
    person.broker.start("run", **AS_ACCOUNT)
    person("server", "add", "p", "--", *person.probe)

    def pids():
        reports = [call(gateway, token, "p"), report(person, url, "p")]
        return all(reports) and {it["pid"] for it in reports}

    before = wait_for(pids, 60)
    assert len(before) == len(local_pair) == 2 and all(map(running, local_pair))
    wait_for(lambda: person("status", check=False).returncode == 0)
    status = person.status()
    assert (status["backend_url"], status["url"], status["local"]["healthy"]) == (gateway.url, url, True)
    assert gateway.url in (shown := person("status").stdout) and url in shown

    person("server", "restart", "p")
    after = wait_for(lambda: (now := pids()) and not now & before and now, 60)
    person("server", "disable", "p")
    assert not [it for it in person.service.children(recursive=True) if it.pid in after and running(it)]
    assert not pids()


def test_install_refuses_what_could_never_start(person):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "Name another with --listen" in person.fails("install", "--local", "--listen", address)
    assert "loopback" in person.fails("install", "--local", "--listen", "0.0.0.0:0")
    assert "install --local" in person.fails("dashboard")
    options = {"stdout": subprocess.PIPE, **AS_ACCOUNT}
    person.broker.start("up", "--json", "--listen", "127.0.0.1:0", **options).stdout.readline()
    assert "stop it first" in person.fails("install", "--local")
    assert not (person.account_home / "asked").exists()


def test_install_refuses_while_a_gateway_serves_from_the_same_folder(person):
    serve = ["gateway", "serve", "--listen", "127.0.0.1:0"]
    person.broker.start(*serve, log=(log := person.top / "gateway.out"), **AS_ACCOUNT)
    wait_for(lambda: "listening" in log.read_text())
    assert "another gateway is serving" in person.fails("install", "--local", "--listen", "127.0.0.1:0")
    assert not list(person.account_home.rglob("*.service"))


def test_values_that_were_stored_in_the_file_of_both_daemons_still_reach_their_server(person):
    origin = f"http://127.0.0.1:{person.broker.reserve_port()}"
    person.write(
        ".config/broker/policy.toml",
        f'[servers.p]\ncommand = "python3"\nargs = ["{person.probe[1]}"]\nremote_env = ["KEY"]\n',
    )
    backends = {
        f"{origin}  local": {"p": {"env": {"KEY": "mine"}, "args": {}}},
        "https://gateway.example i1 laptop": {"p": {"env": {"KEY": "theirs"}, "args": {}}},
    }
    person.write(".local/state/broker/values.json", {"version": 1, "current": "", "backends": backends})
    person.broker.start("up", "--service", "--listen", origin.removeprefix("http://"), **AS_ACCOUNT)
    wait_for(lambda: person.status()["connection_state"] == "connected", 60)
    assert wait_for(lambda: report(person, origin, "p"), 60)["env"]["KEY"] == "mine"
    assert "theirs" not in (person.state / "local/values.json").read_text()
