"""The service pair. No test loads a unit: each starts the command lines that the files hold."""

import grp
import os
import plistlib
import pwd
import re
import shutil
import subprocess

import pytest

from ctl.owner import call
from ctl.person import read_unit
from harness import ACCOUNT, IS_ROOT, needs_root, program, wait_for
from harness.environment import DEBIAN_ROOT
from harness.stack import Gateway

ROLES = ["spawner", "tunneld"]
HARDENED = ["--hardened", "--spawner-account", "daemon", "--tunneld-account", "bin"]


def acting_as(name, groups=()):
    account = pwd.getpwnam(name)
    return {
        "user": account.pw_uid,
        "group": account.pw_gid,
        "extra_groups": [grp.getgrnam(g).gr_gid for g in groups],
    }


def start_service(ctl, role):
    """With nothing but what its unit gives it."""
    unit = read_unit(ctl.top / f"units/broker-{role}.service")
    account = acting_as(unit["User"][0], unit.get("SupplementaryGroups", [])) if "User" in unit else {}
    command = ["/usr/bin/env", "-i", *unit["Environment"], *unit["ExecStart"]]
    return ctl.broker.launch(command, cwd="/", log=ctl.top / f"{role}.out", **account)


def analyze(*args):
    scope = "user" if "--user" in args else "system"
    folders = f"{DEBIAN_ROOT}/lib/systemd/{scope}:{DEBIAN_ROOT}/usr/lib/systemd/{scope}"
    env = {**os.environ, "SYSTEMD_UNIT_PATH": f"{folders}:", "XDG_RUNTIME_DIR": str(args[-1].parent)}
    return subprocess.run([program("systemd-analyze"), *args], env=env, capture_output=True, text=True)


@pytest.fixture
def odd(ctl, binaries):
    """ctl, with its programs and its files in a folder that needs quoting everywhere."""
    folder = ctl.folder("a b%h&<$x")
    for file in binaries.iterdir():
        os.link(file, folder / file.name)
    ctl.broker.program, ctl.home = folder / "broker", folder / "home"
    ctl.broker.env["BROKER_HOME"] = str(ctl.home)
    return ctl


@pytest.mark.parametrize("hardened", [[], ["--hardened"]], ids=["user", "hardened"])
def test_the_units_verify_and_the_plists_parse(odd, hardened):
    secrets = {"HTTPS_PROXY": "http://me:pl4nted@127.0.0.1:1", "BROKER_API_KEY": "pl4nted"}
    for target in ["systemd", "launchd"]:
        odd("install", *hardened, "--target", target, "--output", "units", env=secrets)
    assert odd.home.exists() != bool(hardened)
    assert all("pl4nted" not in file.read_text() for file in (odd.top / "units").iterdir())

    for role in ROLES:
        path = odd.top / f"units/broker-{role}.service"
        verified = analyze("verify", "--system" if hardened else "--user", path)
        assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
        unit = read_unit(path)
        assert unit["Restart"] == ["always"] and not unit.keys() & {"After", "Requires", "BindsTo", "PartOf"}

        plist = plistlib.loads((odd.top / f"units/local.broker.{role}.plist").read_bytes())
        assert plist["ProgramArguments"][0] == unit["ExecStart"][0] == str(odd.home.parent / f"broker-{role}")
        assert plist["EnvironmentVariables"]["BROKER_HOME"] == str(odd.home)
        assert plist["KeepAlive"] and plist.get("UserName") == (f"_broker_{role}" if hardened else None)


def test_the_local_unit_verifies_and_its_plist_parses(odd):
    for target in ["systemd", "launchd"]:
        odd("install", "--local", "--call-timeout", "9", "--target", target, "--output", "units")
    path = odd.top / "units/broker-up.service"
    verified = analyze("verify", "--user", path)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    plist = plistlib.loads((odd.top / "units/local.broker.up.plist").read_bytes())
    options = ["--service", "--listen", "127.0.0.1:7878", "--call-timeout=9"]
    assert (
        plist["ProgramArguments"] == read_unit(path)["ExecStart"] == [str(odd.broker.program), "up", *options]
    )


def test_the_hardened_tunneld_unit_scores_at_most_1_5(ctl):
    ctl("install", "--hardened", "--target", "systemd", "--output", "units")
    report = analyze("security", "--offline=true", ctl.top / "units/broker-tunneld.service").stdout
    # It would lower the score, but tunneld needs the openat2 call that it turns off.
    assert "RestrictSUIDSGID" not in read_unit(ctl.top / "units/broker-tunneld.service")
    assert float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report)[1]) <= 1.5, report


@needs_root
@pytest.mark.parametrize("order", [ROLES, ROLES[::-1]], ids="-then-".join)
def test_the_hardened_pair_starts_in_either_order_and_each_restarts_alone(odd, order):
    ctl, gateway = odd, Gateway(odd.broker, "--auto-approve")
    token = gateway.add_user("ann")
    ctl("install", *HARDENED, "--output", "units", "--prepare", env={"NO_PROXY": "inside.example"})
    ctl.log_in(gateway, "ann")
    ctl("server", "add", "p", "--env", "API_KEY=pl4nted", "--", *ctl.probe)
    assert "1 tool" in ctl("server", "test", "p").stdout

    services = {order[0]: start_service(ctl, order[0])}
    wait_for(
        lambda: services[order[0]].name().startswith("broker-") and services[order[0]].status() == "sleeping"
    )
    assert ctl.status()["connection_state"] != "connected"
    services[order[1]] = start_service(ctl, order[1])
    report = wait_for(lambda: call(gateway, token, "p", path=str(ctl.home / "state/secrets.json")), 60)
    assert (report["uid"], report["text"]) == (pwd.getpwnam("daemon").pw_uid, "PermissionError")
    assert (report["env"]["API_KEY"], report["env"]["NO_PROXY"]) == ("pl4nted", "inside.example")

    def restart(role):
        services[role].kill()
        services[role].wait()
        services[role] = start_service(ctl, role)

    def works():
        # tunneld ends when it needs a fresh start, and its manager gives it one.
        if services["tunneld"].poll() is not None:
            services["tunneld"] = start_service(ctl, "tunneld")
        return call(gateway, token, "p")

    restart("tunneld")
    assert wait_for(works, 60)["pid"] == report["pid"]
    restart("spawner")
    assert wait_for(lambda: (now := works()) and now["pid"] != report["pid"], 60)

    # A third account is stopped at the socket's folder, and past that by the spawner itself.
    socket = ctl.home / "run/spawner.sock"
    knock = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(1))"
    as_nobody = {"capture_output": True, "text": True, "timeout": 30, **acting_as("nobody")}
    knock = [shutil.which("python3"), "-c", knock, socket]
    assert "PermissionError" in subprocess.run(knock, **as_nobody).stderr
    connected_at = ctl.status()["last_connected_at"]
    assert subprocess.run(knock, **as_nobody | acting_as("nobody", ["bin"])).stdout == "b''\n"
    assert call(gateway, token, "p") and ctl.status()["last_connected_at"] == connected_at

    assert ctl.status(**acting_as("nobody"))["healthy"]
    assert "with sudo" in ctl.fails("server", "remove", "p", **acting_as("nobody"))
    assert "FAIL" not in ctl("doctor").stdout
    ctl("logout")
    wait_for(lambda: not works() and ctl.status()["connection_state"] == "needs_reauth", 60)


@needs_root
def test_each_hardened_file_is_open_only_to_the_account_that_needs_it(ctl):
    def who_can(script):
        options = {"cwd": ctl.home, "capture_output": True}
        accounts = {"daemon": ["bin"], "bin": [], "nobody": []}.items()
        tries = {
            name: subprocess.run(["sh", "-c", script], **options, **acting_as(name, groups))
            for name, groups in accounts
        }
        return [name for name, done in tries.items() if done.returncode == 0]

    ctl("install", *HARDENED, "--output", "units", "--prepare", env={"NO_PROXY": "inside.example"})
    (ctl.top / "old.toml").write_text('backend_url = "https://a.example"\napi_key = "k"\n')
    ctl("server", "add", "p", "--env", "API_KEY=s", "--", "cat")
    ctl("import", "old.toml", "--yes")
    assert who_can("grep api_key config.toml") == ["bin"]
    assert who_can("cat policy.toml") == who_can("cat state/secrets.json logs/audit.log") == ["daemon"]
    assert who_can("cat network.toml") == ["daemon", "bin"]
    for file in ["policy.toml", "network.toml", "accounts.toml", "policy.toml.lock"]:
        assert who_can(f"echo >> {file} || mv {file} gone || chmod 666 {file}") == []

    # Root must not be led to write where the spawner's account can't.
    target = ctl.folder("roots") / "secrets.json"
    target.write_text('{"version": 1, "servers": {}}')
    assert who_can(f"ln -sf {target} state/secrets.json") == ["daemon"]
    assert "Permission denied" in ctl.fails("server", "secret", "set", "p", "KEY", input="x")
    assert target.read_text() == '{"version": 1, "servers": {}}'

    (ctl.home / "config.toml").write_text("")
    (ctl.home / "config.toml").chmod(0o644)
    assert "config.toml should have" in ctl("doctor", check=False).stdout


def test_a_user_install_is_loaded_works_and_is_purged(ctl):
    # This stands in for systemctl, and is the only program on PATH.
    systemctl, home = ctl.folder("fake") / "systemctl", ctl.folder("home")
    systemctl.write_text('#!/bin/sh\necho "$@" >> "$HOME/asked"\n')
    systemctl.chmod(0o755)
    os.chown(home, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
    gateway = Gateway(ctl.broker, "--auto-approve")
    token, key = gateway.add_user("ann"), gateway.device_key("ann", "laptop")
    del ctl.broker.env["BROKER_HOME"]
    ctl.broker.env["HOME"] = str(home)
    account = acting_as(ACCOUNT.pw_name) if IS_ROOT else {}
    me = {"env": {"PATH": str(systemctl.parent)}, **account}

    assert "with sudo" in ctl.fails("install", "--hardened", **me)
    daemon = ctl.broker.start("run", **me)
    wait_for(lambda: ctl.status(**me)["running"])
    assert "stop it first" in ctl.fails("install", **me)
    daemon.terminate()
    daemon.wait(30)
    ctl("install", **me)
    ctl("login", "--backend", gateway.url, "--api-key", key, "--device-id", "laptop", **me)
    ctl("server", "add", "p", "--", *ctl.probe, **account)
    units = [read_unit(home / f".config/systemd/user/broker-{role}.service") for role in ROLES]
    commands = [["/usr/bin/env", "-i", *unit["Environment"], *unit["ExecStart"]] for unit in units]
    services = [ctl.broker.launch(command, **account) for command in commands]
    wait_for(lambda: call(gateway, token, "p"), 60)
    assert ctl.status(**me)["service"] == "user"

    for service in services:
        service.terminate()
        service.wait(30)
    ctl("uninstall", **me)
    assert (home / ".config/broker/policy.toml").exists() and ctl.status(**me)["service"] == "none"
    (home / ".config/broker/.network.toml.draft-left").write_text("by a writer that was killed")
    ctl("uninstall", "--purge", **me)
    assert [path.name for path in home.rglob("*") if not path.is_dir()] == ["asked"]
    both = "broker-spawner.service broker-tunneld.service"
    asked = ["daemon-reload", f"enable {both}", f"restart {both}", f"disable --now {both}", "daemon-reload"]
    assert (home / "asked").read_text().splitlines() == [f"--user {words}" for words in asked]
