"""`logs`, `doctor`, completions and man pages."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness import wait_for
from harness.stack import Gateway
from harness.tls import Authority


def test_logs_follow_across_rotation(ctl):
    def append(text):
        with log.open("a") as file:
            file.write(text)

    assert "no log" in ctl.fails("logs")
    log, out = ctl.folder("broker/logs") / "daemon.log", ctl.top / "out"
    append("".join(f"{number}\n" for number in range(300)))
    assert ctl("logs").stdout.split() == [str(number) for number in range(100, 300)]
    with out.open("w") as file:
        ctl.broker.start("ctl", "logs", "-f", "-n", "1", stdout=file)
    wait_for(lambda: out.read_text() == "299\n")
    append("ha")
    append("lf\n")
    log.rename(log.with_suffix(".log.1"))
    append("new \x1b[2J\n")
    wait_for(lambda: out.read_text() == "299\nhalf\nnew \\u{1b}[2J\n")
    assert ctl("logs", "-n", "2").stdout == "half\nnew \\u{1b}[2J\n"


def test_doctor_tries_a_real_upgrade(ctl):
    class NoUpgrades(BaseHTTPRequestHandler):
        """Answers the REST calls, as a gateway does behind a proxy that drops the Upgrade header."""

        def do_GET(self):
            self.send_response(426 if "stdio-tunnel" in self.path else 200)
            self.end_headers()
            self.wfile.write(b'{"items": []}')

    def finding(url, key):
        (ctl.home / "config.toml").write_text(f'backend_url = "{url}"\ndevice_id = "d"\napi_key = "{key}"\n')
        lines = ctl("doctor", check=False).stdout.splitlines()
        return next(line for line in lines if line.split()[1:2] == ["tunnel"])

    gateway = Gateway(ctl.broker)
    gateway.add_user("alice")
    assert "can be opened" in finding(gateway.url, gateway.device_key("alice", "d"))
    assert "device connected" not in gateway.log.read_text()
    with HTTPServer(("127.0.0.1", 0), NoUpgrades) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        refused = finding(f"http://127.0.0.1:{proxy.server_port}", "key")
        proxy.shutdown()
    assert refused.startswith("FAIL") and "Upgrade header" in refused


def test_doctor_names_each_fault_with_its_fix(ctl):
    def faults(**options):
        done = ctl("doctor", check=False, **options)
        assert done.returncode == 1
        return {line.split()[1]: line for line in done.stdout.splitlines() if line.startswith("FAIL")}

    assert "broker ctl login" in faults()["login"]
    config, policy = ctl.home / "config.toml", ctl.home / "policy.toml"
    config.write_text(f'backend_url = "https://127.0.0.1:{ctl.broker.reserve_port()}"\napi_key = "pl4nted"\n')
    config.chmod(0o644)
    policy.write_text('[servers.gone]\ncommand = "no-such-program"\n')
    found = faults(env={"BROKER_LANDLOCK_ABI": "1"})
    assert found.keys() == {"files", "sandbox", "server", "network", "daemon"}
    assert f"chmod 600 {config}" in found["files"] and "Linux 5.19" in found["sandbox"]
    assert "gone: the program" in found["server"] and "can't connect" in found["network"]
    policy.chmod(0o666)
    found = faults(env={"BROKER_CA_FILE": str(policy)})
    assert "chmod go-w" in found["policy"] and "holds no certificate" in found["network"]
    assert "pl4nted" not in ctl.said


def test_a_private_ca_is_read_with_a_byte_order_mark_or_from_a_saved_folder(ctl):
    authority = Authority(ctl.top)
    pem = authority.issue()
    gateway = Gateway(ctl.broker, "--tls-cert", pem, "--tls-key", pem, wait=False)
    gateway.url = gateway.url.replace("http", "https")
    wait_for(gateway.answers, 60)
    (ctl.home / "config.toml").write_text(f'backend_url = "{gateway.url}"\napi_key = "k"\n')
    (ctl.folder("cas") / "ca.pem").write_text(authority.file.read_text())
    (ctl.top / "saved.pem").write_text(authority.file.read_text(), "utf-8-sig", newline="\r\n")
    for name, path in [("BROKER_CA_FILE", "saved.pem"), ("SSL_CERT_DIR", "cas")]:
        settings = f'{name} = "{ctl.top / path}"\nHTTPS_PROXY = "http://me:pl4nted pw@127.0.0.1:1"\n'
        (ctl.home / "network.toml").write_text(settings)
        said = ctl("doctor", check=False).stdout
        assert "its certificate is trusted" in said and "HTTPS_PROXY is ignored" in said
    assert "pl4nted" not in ctl.said


def test_doctor_finds_a_revoked_credential(ctl, online):
    online.admin("device", "remove", "laptop")
    wait_for(lambda: "refuses this device's credential" in ctl("doctor", check=False).stdout)


def test_doctor_accepts_a_daemon_that_was_given_its_credential(ctl):
    gateway = Gateway(ctl.broker)
    gateway.add_user("ann")
    key = gateway.device_key("ann", "d")
    ctl.broker.start("ctl", "run", "--backend", gateway.url, "--device-id", "d", "--api-key", key)
    ctl.connection_becomes("connected")
    assert "none is saved" in ctl("doctor").stdout


def test_completions_and_man_pages_cover_the_commands(broker):
    ask = "COMP_WORDS=(broker ctl server ap); COMP_CWORD=3; _broker broker ap server; echo ${COMPREPLY[@]}"
    script = broker.run("completions", "bash").stdout + ask
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "approve\n"
    assert "#compdef broker" in broker.run("completions", "zsh").stdout
    assert ".TH broker 1" in broker.run("man").stdout
    assert r"\-\-no\-network" in broker.run("man", "ctl", "server", "add").stdout
    broker.run("man", "--output", "man1")
    assert r"\-\-hardened" in (broker.top / "man1/broker-ctl-install.1").read_text()
