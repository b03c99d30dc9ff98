"""What a server can and can't reach, tried from inside."""

import json
import os
import platform
import subprocess

import pytest

from harness import IS_LINUX, wait_for
from harness.backend import write_policy
from harness.stdio import AS_ACCOUNT


def test_files_are_reached_only_as_granted(owner, abi):
    notes, shelf, other = (owner.write(f"{name}/file") for name in ["notes", "shelf", "other"])
    owner.probe(write=[notes.parent], read=["~/shelf"])
    assert owner.value(f"open('{notes}', 'w').write('new'), open('{shelf}').read()") == [3, "x"]
    owner.value(f"os.mkdir('{notes}.d'), os.rename('{notes}', '{notes}.d/moved')")
    owner.value("open(os.environ['TMPDIR'] + '/a', 'w'), open('b', 'w'), open('/dev/stderr', 'w')")
    owner.denied(
        f"open('{shelf}', 'a')",
        f"os.truncate('{shelf}', 0)",
        f"os.open('{shelf}', os.O_RDONLY | os.O_TRUNC)",
        f"os.link('{shelf}', '{notes}')",
        f"os.unlink('{shelf}')",
        f"open('{other}')",
        f"os.symlink('{other}', '{notes}'), open('{notes}')",
        "os.listdir('/tmp')",
    )
    if IS_LINUX:
        owner.denied(f"os.open('{other}', 3 | os.O_TRUNC)")
    assert shelf.read_text() == other.read_text() == "x"


def test_no_grant_reaches_brokers_files_or_another_servers(owner, abi):
    home, binaries = owner.daemon.broker.home, owner.daemon.broker.program.parent
    owner.write(home / "config.toml", "")
    owner.write(
        home / "state/secrets.json", json.dumps({"version": 1, "servers": {"other": {"S": "s3cret"}}})
    )
    other = owner.allow_probe("other", "{S}", placeholders={"S": {"secret": True}})
    owner.serve(other, owner.allow_probe(write=["/"]))
    pid = owner.value("open('cache', 'w') and os.getpid()", "other")
    owner.value(f"open('{owner.elsewhere}/file', 'w')")
    owner.denied(
        *(f"open('{home}/{name}')" for name in ["config.toml", "policy.toml", "state/secrets.json"]),
        f"open('{home}/state/homes/other/cache')",
        f"open('{home}/logs/audit.log', 'w')",
        f"open('{home}/network.toml', 'w')",
        f"os.rename('{home}', '{owner.elsewhere}/moved')",
        f"os.rename('{binaries}/broker-tunneld', '{owner.elsewhere}/moved')",
        f"open('{owner.script}', 'a')",
        f"started_with({pid}, 'environ')",
    )


def test_a_secret_argument_or_variable_is_hidden_from_other_servers(owner, abi):
    secrets = {"db": {"URL": "s3cret-argument", "KEY": "s3cret-variable"}}
    owner.write("broker/state/secrets.json", json.dumps({"version": 1, "servers": secrets}))
    owner.serve(
        owner.allow_probe("db", "{URL}", placeholders={"URL": {"secret": True}}),
        owner.allow_probe(),
        owner.allow_probe("free", sandbox=False),
    )
    pid = owner.value("os.getpid()", "db")
    for part, secret in [("cmdline", "s3cret-argument"), ("environ", "s3cret-variable")]:
        attempt = f"started_with({pid}, '{part}')"
        assert secret in owner.value(attempt, "free")
        owner.denied(attempt)
    owner.denied(f"os.kill({pid}, 0)")
    assert "s3cret" not in owner.value("str(os.environ)")
    if IS_LINUX:
        assert "MemTotal" in owner.value("open('/proc/meminfo').read()")


def test_no_letter_case_of_a_grant_or_a_path_opens_a_hole(owner):
    key, project = owner.write(".ssh/key"), owner.write("project/readme").parent
    shouted = str(owner.home).upper()
    # Where the disk heeds case, a grant in another spelling is one of a missing folder.
    home = shouted if os.path.exists(shouted) else owner.home
    owner.probe(write=[home])
    owner.value(f"open('{project}/new', 'w'), open('{home}/project/readme').read()")
    owner.denied(
        *(
            f"open('{top}/{name}')"
            for top in [home, owner.home]
            for name in [".ssh/key", "broker/policy.toml"]
        ),
        *(f"os.mkdir('{owner.home}/{name}')" for name in ["Library", "LIBRARY", "Bin"]),
        *(f"open('{project}/{name}', 'w')" for name in [".envrc", ".ENVRC", ".Git", "Mise.toml"]),
        f"os.rename('{key.parent}', '{project}/moved')",
    )


def test_other_processes_and_the_terminal_are_out_of_reach(owner, abi):
    bystander = owner.daemon.broker.launch(["sleep", "1000"], **AS_ACCOUNT).pid
    owner.daemon.broker.env["MY_TOKEN"] = "ours"
    master, terminal = os.openpty()
    for descriptor in [master, terminal]:
        owner.daemon.broker.callback(os.close, descriptor)
    os.fchmod(terminal, 0o666)
    owner.probe()
    keeper = owner.daemon.one("broker-keeper")
    threads = [thread.id for thread in owner.daemon.one("broker-super").threads()]
    assert len(threads) == 2
    io_uring_setup, ptrace = 425, {"x86_64": 101, "aarch64": 117}[platform.machine()]
    owner.denied(
        *(f"open('/proc/{bystander}/{name}').read(1)" for name in ["environ", "mem", "maps"]),
        f"syscall({ptrace}, 16, {bystander}, 0, 0)",
        f"syscall({io_uring_setup}, 1, 0)",
        *(f"os.kill({pid}, 0)" for pid in [bystander, keeper.pid, *threads]),
        *(f"os.killpg({pid}, 0)" for pid in ["supervisor", keeper.pid]),
        *(f"open('/proc/{pid}/{name}')" for pid in threads for name in ["cmdline", "mem"]),
        f"os.kill({owner.daemon.process.pid}, 0)",
        "resource.prlimit(supervisor, resource.RLIMIT_NOFILE, (0, 0))",
        f"open('{os.ttyname(terminal)}')",
        "fcntl.ioctl(0, termios.TIOCSTI, b'x')",
    )
    if abi < 6:
        owner.denied("fcntl.fcntl(0, fcntl.F_SETOWN, supervisor)")
    assert owner.error("open('/dev/tty')") == "ENXIO"
    assert "MY_TOKEN" not in owner.value("dict(os.environ)")
    assert owner.value("sorted(os.listdir('/proc/self/fd'))") == ["0", "1", "2", "3"]


def test_the_daemon_reports_just_the_gaps_that_its_landlock_leaves(owner, abi):
    closed_by = {"any TCP port": 4, "may signal": 6, "`sockets`": 9, "UDP to any port": 10}
    owner.probe()
    gaps = owner.daemon.state(lambda state: state["servers"])["sandbox_gaps"]
    expected = [words for words, version in closed_by.items() if abi < version]
    assert len(gaps) == len(expected), gaps
    assert all(words in gap for words, gap in zip(expected, gaps, strict=True)), gaps


def test_sandbox_false_is_unconfined_and_says_so(owner):
    file = owner.write("file")
    owner.probe(sandbox=False)
    assert owner.value(f"open('{file}').read()") == "x"
    owner.daemon.state(lambda state: state["servers"][0]["confinement"] == "none")


def test_a_new_rules_program_is_taken_out_of_a_running_servers_grant(owner):
    program = owner.write(owner.elsewhere / "tools/run.sh", "cat")
    owner.probe(write=[owner.elsewhere])
    owner.value(f"open('{program}', 'a')")
    write_policy(
        owner.daemon.broker, {**owner.daemon.rules, "new": {"command": "sh", "args": [str(program)]}}
    )
    owner.tunnel.next("server_offline")
    owner.tunnel.started()
    owner.denied(f"open('{program}', 'a')", f"os.rename('{program.parent}', '{program.parent}.old')")


@pytest.mark.parametrize(
    "rule, cause",
    [
        ({"read": ["~/shared/link"]}, "a link that a server could redirect"),
        ({"read": ["~/broker/state"]}, "broker's own files"),
        ({"read": ["~/absent"]}, "doesn't exist"),
        ({"working_dir": "~/shared"}, "package launcher"),
    ],
)
def test_a_rule_that_would_be_unsafe_is_refused(owner, rule, cause):
    (owner.write("shared/file").parent / "link").symlink_to(owner.write(".ssh/key").parent)
    server = owner.daemon.allow("unsafe", "npx", "--version", **rule)
    owner.probe(write=["~/shared"])
    owner.tunnel.want(server)
    assert cause in owner.tunnel.failed()


def test_a_death_on_a_denied_path_names_the_grant(owner):
    file = owner.write("my notes/file")
    owner.serve(owner.daemon.allow("reader", "/bin/cat", file))
    message = owner.tunnel.next("server_offline")["message"]
    assert f"broker ctl server grant reader --read '{file}'" in message.splitlines()[0]
    wait_for(lambda: "server grant reader" in owner.daemon.log())


def test_a_virtualenv_and_a_shim_under_the_home_folder_need_no_grant(owner):
    venv = owner.home / ".venvs/app"
    subprocess.run(["python", "-m", "venv", "--without-pip", venv], check=True)
    owner.write(next(venv.glob("lib/*/site-packages")) / "app.py", "print('{}', flush=True); input()")
    owner.write(".pyenv/libexec/pyenv", '#!/bin/sh\nexec "${0%/*}/../versions/1/bin/$1"').chmod(0o755)
    owner.write(".pyenv/versions/1/bin/tool", "#!/bin/sh\nread x; echo {}; cat").chmod(0o755)
    script = f'#!/usr/bin/env sh\nexec "{owner.home}/.pyenv/libexec/pyenv" tool'
    owner.write(".pyenv/shims/tool", script).chmod(0o755)
    shim = owner.daemon.allow("shim", "tool", "x", path=["~/.pyenv/shims"])
    app = owner.daemon.allow("app", venv / "bin/python", "-c", "input(); import app")
    owner.serve(shim, app)
    assert owner.tunnel.ask("shim", {}) == owner.tunnel.ask("app", {}) == {}


def test_proxy_ca_and_registry_settings_reach_a_server_and_tokens_do_not(owner):
    authority, proxy = owner.write(".certs/ca.pem"), "http://me:proxy-pass@127.0.0.1:9"
    owner.write(".npmrc", "registry = https://npm.test/\n//npm.test/:_authToken=npm-token\n")
    owner.daemon.broker.env.update(https_proxy=proxy, HTTPS_PROXY=proxy, REQUESTS_CA_BUNDLE=str(authority))
    owner.daemon.broker.env.pop("NPM_CONFIG_REGISTRY", None)
    owner.probe(network=True)
    env = owner.value("dict(os.environ)")
    assert [env["https_proxy"], env["NPM_CONFIG_REGISTRY"]] == [proxy, "https://npm.test/"]
    assert "npm-token" not in str(env)
    assert owner.value("open(os.environ['REQUESTS_CA_BUNDLE']).read()") == "x"
    owner.value("os.write(2, os.environ['HTTPS_PROXY'].encode() + b'\\n')")
    wait_for(lambda: "http://me:***@" in owner.daemon.log("child-probe"))


def test_no_server_can_supply_or_change_anothers_code(owner):
    shared = owner.elsewhere
    script, note = owner.write(shared / "app/main.py"), owner.write(shared / "docs/note")
    for folder in ["tools", "built", "managed"]:
        (shared / folder).mkdir()
    owner.daemon.allow("imports", "python3", script, path=[shared / "tools"])
    owner.daemon.allow("unbuilt", shared / "built/server", "x")
    owner.daemon.allow("managed", "uv", "--directory", shared / "managed", "run", "server")
    owner.probe(write=[shared])
    owner.value(f"open('{note}', 'w')")
    planted = ["app/json.py", "tools/uname", "built/server", "managed/uv.toml"]
    owner.denied(*(f"open('{shared}/{name}', 'w')" for name in planted))


def test_an_editable_install_behind_a_hidden_link_and_a_ca_beside_the_policy_work(owner):
    venv = owner.write(".apps/project/pyproject.toml").with_name(".venv")
    subprocess.run(["python", "-m", "venv", "--without-pip", venv], check=True)
    source = owner.write(owner.elsewhere / "src/app.py", "print('{}', flush=True); input()").parent
    owner.write(next(venv.glob("lib/*/site-packages")) / "app.pth", f"{source}\n")
    owner.write(".manager/readme").with_name("current").symlink_to(venv)
    owner.daemon.broker.env["BROKER_CA_FILE"] = str(owner.write("broker/ca.pem"))
    python = owner.home / ".manager/current/bin/python"
    owner.serve(owner.daemon.allow("app", python, "-c", "input(); import app", read=["~"]))
    assert owner.tunnel.ask("app", {}) == {}
