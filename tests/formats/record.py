"""Records a sample of every stored format, by using the programs as their users do. See README.md."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

from accounts.people import PASSWORD, Login, OAuthClient, Visitor, local
from connect.keychain import start_keychain
from connect.peers import GREETING, Bridge
from formats.machine import (
    AGENT,
    BACKEND,
    RECORDED_PROXY_PORT,
    RECORDED_PYTHON,
    RECORDED_TOP,
    UP_COMMAND,
    UP_ENV,
    Machine,
)
from harness import Broker, program, staged_node_scripts, staged_programs, wait_for
from harness.client import Legacy
from harness.cluster import Postgres
from harness.stdio import AS_ACCOUNT, sh
from harness.world import PYTHON

CODEX_CONFIG = f"""
[mcp_servers.pinned]
command = "sample-server"
env = {{ DESCRIPTIONS = "{RECORDED_TOP}/shelf/descriptions.json" }}
enabled_tools = ["report", "changing", "denied"]
disabled_tools = ["denied"]
"""


def keep(folder, sample):
    """Copies what is stored in a folder. Locks and servers' homes hold nothing of broker's."""
    skip = shutil.ignore_patterns("*.lock", "*.alive", "homes")
    shutil.copytree(folder, sample, ignore=skip, dirs_exist_ok=True, copy_function=shutil.copyfile)


def stop(*processes):
    for process in processes:
        process.terminate()
        assert process.wait(60) == 0


def edit_policy(machine, old, new):
    """For the settings that `ctl` has no option for, which an owner writes in an editor."""
    policy = machine.home / "policy.toml"
    text, count = re.subn(old, new, policy.read_text())
    assert count == 1, text
    policy.write_text(text)


def log_in(machine):
    registry = {"NO_PROXY": "inside.example", "NPM_CONFIG_REGISTRY": "https://npm.example/"}
    machine.ctl("install", "--output", "units", env=machine.network | registry)
    command = ["ctl", "login", "--backend", BACKEND, "--no-open", "--device-label", "Laptop"]
    login = machine.broker.start(*command, stdout=subprocess.PIPE, text=True, **AS_ACCOUNT)
    code = re.search(r"Confirm the code (\S+) at", login.stdout.readline())[1]
    machine.gateway.admin("device", "approve", code, "--user", "admin")
    assert login.wait(60) == 0


def add_servers_on_the_device(machine):
    grants = ["--read", "shelf", "--write", "notes", "--no-network", "--working-dir", "notes"]
    variables = ["--env", "MODE=plain", "--env", "API_TOKEN=sample-api-token"]
    command = ["sample-server", "postgres://app:sample-password@db.example/app"]
    machine.ctl("server", "add", "notes", "--display-name", "My notes", *grants, *variables, "--", *command)
    machine.ctl("server", "add", "unconfined", "--no-sandbox", "--", "sample-server")
    machine.broker.enter_context(socket.create_server(f"{machine.top}/agent.sock", family=socket.AF_UNIX))
    machine.ctl("server", "add", "agent", "--socket", "agent.sock", "--", "sample-server")

    (machine.top / "codex.toml").write_text(CODEX_CONFIG)
    machine.ctl("import", "codex.toml", "--yes")
    edit_policy(machine, "pin = false", "pin = true")
    edit_policy(machine, r"\[servers.pinned]", r"# The owner's own comment.\n\g<0>")
    machine.ctl("server", "grant", "pinned", "--read", "shelf")
    for name in ["notes", "unconfined", "agent", "pinned"]:
        machine.gateway.admin("server", "approve", name)


def add_servers_on_the_dashboard(machine, admin, token):
    def add(name, values):
        args = "\n".join(key for key in values if key.startswith("{"))
        form = {"device": "laptop", "name": name, "command": "sample-server", "args": args}
        page = admin.post("/servers/new", **form).headers["location"].partition("?")[0]
        machine.gateway.reaches(token, name, "refused")
        if values:
            wait_for(lambda: name in machine.pending(), 60)
            machine.approve(name)
            machine.ctl("server", "grant", name, "--allow-value", "REGION")
            wait_for(lambda: "Value of REGION" in admin.get(page).text, 60)
        for key, text in values.items():
            assert admin.post(f"{page}/values", name=key, value=text).status_code == 303
        return page

    add(
        "remote", {"{DIR}": f"{machine.top}/projects/é", "{LEVEL}": "low", "{TEXT}": "a b", "REGION": "north"}
    )
    edit_policy(machine, r"DIR = \{ any = true }", 'DIR = { under = "~/projects" }')
    edit_policy(machine, r"LEVEL = \{ any = true }", 'LEVEL = { one_of = ["low", "high"] }')
    waiting = add("waiting", {"{TEXT}": "c d", "REGION": "south"})
    admin.post(f"{waiting}/edit", command="sample-server", args="{TEXT}\nchanged")
    wait_for(lambda: "waiting" in machine.pending(), 60)
    admin.post(add("disabled", {}) + "/enabled", enabled="false")
    wait_for(lambda: "disabled" not in machine.pending(), 60)


def change_a_pinned_tool(machine, token):
    assert machine.client(token, "pinned").names() == ["report", "changing"]
    machine.describe_tools(changing="Second")
    machine.ctl("server", "restart", "pinned")
    wait_for(lambda: "pinned" in machine.pending(), 60)


def hand_out_credentials(gateway, admin):
    """Returns every kind of secret that the gateway keeps only a hash of."""
    gateway.admin("user", "add", "member")
    member_key = gateway.device_key("member", "desktop")
    gateway.request_server(member_key, "unapproved", "sample-server")
    client = OAuthClient(gateway.url, token_endpoint_auth_method="client_secret_post")
    secret = client.registered["client_secret"]
    code = client.authorize(
        admin, {"reach": "some", "server": "notes", "limit": "notes", "tool.notes": "report"}
    )["code"]
    login = Login(gateway.url, device_label="Tablet")
    limits = ["--tool", "notes/report", "--expires", "30d"]
    return {
        "cookie": admin.headers["Cookie"],
        "invitation": local(gateway.admin("user", "invite")),
        "member_link": local(gateway.admin("user", "link", "member")),
        "member_key": member_key,
        "limited_token": gateway.admin("token", "create", "--user", "admin", "--label", "limited", *limits),
        "oauth": {
            "client_id": client.id,
            "client_secret": secret,
            **client.redeem(code, client_secret=secret),
        },
        "user_code": login.code,
        "device_proof": {"device_code": login.reply.json()["device_code"], "code_verifier": login.verifier},
    }


def record_gateway_and_device(machine, out):
    gateway = machine.start_gateway()
    first_link = re.search(r"http\S+/link\S+", gateway.log.read_text())[0]
    admin = Visitor(gateway.url).follow(first_link, name="admin", password=PASSWORD)
    token = gateway.admin("token", "create", "--user", "admin", "--label", "editor")
    log_in(machine)
    daemon = machine.start_daemon()
    add_servers_on_the_device(machine)
    add_servers_on_the_dashboard(machine, admin, token)
    change_a_pinned_tool(machine, token)
    for name in ["remote", "pinned", "notes"]:
        session = machine.client(token, name)
        assert "result" in session.call("report")
    known = {"token": token, "mcp_session": session.headers, **hand_out_credentials(gateway, admin)}

    by_key = machine.top / "by-key"
    login = ["login", "--backend", BACKEND, "--api-key", known["member_key"], "--device-id", "desktop"]
    machine.ctl(*login, env={**machine.network, "BROKER_HOME": str(by_key)})
    keep(by_key, out / "device-with-api-key")
    # The device is copied as it runs, which is what a crash or a backup leaves.
    keep(machine.home, out / "device")
    stop(gateway.process, daemon)
    keep(gateway.data, out / "sqlite")

    # The gateway moves to PostgreSQL and serves from there, so one device and one set of secrets fit both.
    database = Postgres(machine.broker).url
    gateway.admin("--database", database, "migrate")
    gateway = machine.start_gateway(database)
    daemon = machine.start_daemon()
    gateway.ready(token, "notes", "remote", "pinned")
    assert "result" in Legacy(f"{gateway.url}/mcp", token).call("notes_report")
    stop(gateway.process, daemon)
    (out / "postgresql").mkdir()
    sh(program("pg_dump"), "--file", out / "postgresql/gateway.sql", database)
    (out / "known.json").write_text(json.dumps({"recorded_at": int(time.time()), **known}, indent=2) + "\n")


def record_up(machine, out):
    stop(machine.up()[0])
    process, _ = machine.up(*UP_COMMAND, env=UP_ENV)
    # It is deleted at a clean stop, and left by a crash.
    guest = (machine.home / "state/guest.json").read_bytes()
    stop(process)
    shutil.rmtree(machine.home / "logs")
    keep(machine.home, out / "up")
    (out / "up/state/guest.json").write_bytes(guest)


def record_hardened(machine, out):
    accounts = ["--spawner-account", "daemon", "--tunneld-account", "bin"]
    machine.broker.run("ctl", "install", "--hardened", *accounts, "--output", "units", "--prepare")
    (out / "hardened").mkdir()
    shutil.copy(machine.home / "accounts.toml", out / "hardened")


def record_oauth_logins(machine, out):
    through_proxy = httpx.HTTPTransport(proxy=machine.proxy.url, verify=False)
    browser = httpx.Client(mounts={"https://": through_proxy}, trust_env=False, follow_redirects=True)
    for host, seconds in [("lasting.example", None), ("expiring.example", 3600)]:
        provider = machine.oauth_server(host)
        provider.life = seconds
        bridge = Bridge(machine.broker, provider.url, "--no-open", env=machine.network)
        bridge.send(id=1, method="initialize", params=GREETING)
        browser.get(wait_for(lambda bridge=bridge: bridge.log.partition("open ")[2].strip(), 60))
        assert "result" in bridge.expect(id=1) and bridge.close() == 0
    keep(machine.home, out / "oauth")


def record_aauth_agent(machine, sample, *options):
    agent = ["--agent-url", AGENT, "--person-server", "https://ps.example", "--local", "sample"]
    machine.broker.run("connect", "init", *agent, "--out", "site", *options)
    keep(machine.top / ".aauth", sample / ".aauth")
    keep(machine.top / "site", sample / "site")


def record_aauth_key_file(machine, out):
    record_aauth_agent(machine, out / "aauth-key-file", "--key-file", ".aauth/key.json")


def record_aauth_keychain(machine, out):
    with staged_node_scripts() as node_dir:
        start_keychain(machine.broker, node_dir)
    record_aauth_agent(machine, out / "aauth-keychain")
    keep(machine.top / ".local/share/keyrings", out / "aauth-keychain/.local/share/keyrings")


def enter_namespaces():
    """Gives this process a /srv, a host name and ports of its own, so that no sample names the real ones."""
    os.unshare(os.CLONE_NEWNS | os.CLONE_NEWUTS | os.CLONE_NEWNET)
    sh("mount", "--make-rprivate", "/")
    sh("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/srv")
    sh("mount", "--bind", "--mkdir", PYTHON.parents[1], RECORDED_PYTHON.parents[1])
    sh("ip", "link", "set", "lo", "up")
    socket.sethostname("laptop")


def main(out):
    out.mkdir()
    enter_namespaces()
    with staged_programs() as staged:
        programs = Path(shutil.copytree(staged, "/srv/programs"))
    for record in [
        record_gateway_and_device,
        record_up,
        record_hardened,
        record_oauth_logins,
        record_aauth_key_file,
        record_aauth_keychain,
    ]:
        RECORDED_TOP.mkdir()
        with Broker(programs, RECORDED_TOP) as broker:
            record(Machine(broker, RECORDED_PYTHON, RECORDED_PROXY_PORT), out)
        shutil.rmtree(RECORDED_TOP)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
