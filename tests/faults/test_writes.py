"""A writer that is killed at any step leaves the old content or the new, and nothing else."""

import contextlib
import itertools
import shutil
import signal
import sqlite3
import subprocess

import pytest

from harness import program, wait_for
from harness.backend import KEY
from harness.files import files_with

# Every call that changes a file, under any of its names.
CHANGES = ["write", "pwrite64", "ftruncate", "/^f(data)?sync$", "/^rename", "/^unlink"]


def killed_at(call, count, *options):
    """Goes before a command, which is then killed as it enters that call for that time."""
    inject = f"--inject={call}:signal=KILL:when={count}"
    return [program("strace"), *options, "-qq", "-o", "/dev/null", f"--trace={call}", inject]


def at_every_step(broker, args, folder, input="", stride=1, calls=CHANGES):
    """Yields after each run of `broker ARGS` that was killed. Every run starts from `folder` as it is now."""
    saved = shutil.copytree(folder, broker.top / "saved")
    for call in calls:
        for count in itertools.count(1, stride if call == "pwrite64" else 1):
            shutil.rmtree(folder)
            shutil.copytree(saved, folder)
            # Runtimes write to wake their own threads, so `write` is followed in the main one alone.
            command = [*killed_at(call, count, *["-f"] * (call != "write")), broker.program, *args]
            done = subprocess.run(
                command, env=broker.env, input=input, capture_output=True, text=True, timeout=60
            )
            if done.returncode == 0:
                break
            assert done.returncode == -signal.SIGKILL, done.stderr
            yield


EDITS = {
    "policy.toml": ["server", "grant", "s", "--no-network"],
    "state/secrets.json": ["server", "secret", "set", "s", "TOKEN"],
    "config.toml": ["logout"],
}


@pytest.mark.parametrize("name", EDITS)
def test_a_file_that_ctl_edits_is_old_or_new(broker, name):
    (broker.home / "policy.toml").write_text('# mine\n[servers.s]\ncommand = "/bin/cat"\n')
    (broker.home / "config.toml").write_text('backend_url = "http://127.0.0.1:1"\napi_key = "k"\n')
    broker.run("ctl", "server", "secret", "set", "s", "TOKEN", input="old\n")
    path = broker.home / name
    old = path.read_text()
    seen = {path.read_text() for _ in at_every_step(broker, ["ctl", *EDITS[name]], broker.home, "new\n")}
    assert seen == {old, path.read_text()} and len(seen) == 2


def test_a_killed_writers_draft_does_not_keep_a_deleted_secret(broker):
    (broker.home / "policy.toml").write_text('[servers.s]\ncommand = "/bin/cat"\n')
    command = [*killed_at("/^rename", 1), broker.program, "ctl", "server", "secret", "set", "s", "TOKEN"]
    killed = subprocess.run(command, env=broker.env, input=b"planted\n")
    assert killed.returncode == -signal.SIGKILL
    broker.run("ctl", "server", "secret", "set", "s", "TOKEN", input="planted\n")
    broker.run("ctl", "server", "secret", "unset", "s", "TOKEN")
    assert not files_with("planted", broker.home)


@pytest.mark.parametrize("step, expected", [("half written", "old"), ("written", "old"), ("renamed", "new")])
def test_the_value_store_is_old_or_new(daemon, step, expected):
    server = daemon.allow("s", 'read _; echo "{\\"value\\":\\"$A\\"}"; cat', remote_env=["A", "PAD"])
    tunnel = daemon.serve(server)
    tunnel.send("server_env_update", server_id="s", env={"A": "old"})
    values = daemon.broker.home / "state/values.json"
    wait_for(lambda: values.exists() and "old" in values.read_text())
    daemon.process.terminate()
    daemon.process.wait(30)

    # The draft is synced, then renamed, and then its folder is synced.
    killer = ["prlimit", "--core=0", "--fsize=50000"]
    killer = {"written": killed_at("fsync", 1), "renamed": killed_at("fsync", 2)}.get(step, killer)
    run = [daemon.broker.program, "run", "--backend", daemon.url, "--device-id", "laptop", "--api-key", KEY]
    doomed = daemon.broker.launch([*killer, *run])
    daemon.accept(server).send("server_env_update", server_id="s", env={"A": "new", "PAD": "x" * 100_000})
    assert doomed.wait(60) in (-signal.SIGKILL, -signal.SIGXFSZ)
    assert daemon.serve(server).ask("s", {}) == {"value": expected}


@pytest.mark.parametrize("first", [True, False], ids=["while it is made", "while it is changed"])
def test_the_database_opens_whole(broker, first):
    data = broker.top / "data"
    data.mkdir(mode=0o700)
    gateway, before = ["gateway", "--data", data], [] if first else ["alice"]
    for name in before:
        broker.run(*gateway, "user", "add", name)
    seen = set()
    # strace counts each thread's calls apart, and another thread may get to every count before the one that
    # adds the user does. So only the exit is sure to be a step that comes after that.
    steps = {"stride": 29 if first else 3, "calls": [*CHANGES, "exit_group"]}
    for _ in at_every_step(broker, [*gateway, "user", "add", "bob"], data, **steps):
        listed = broker.run(*gateway, "user", "list").stdout
        seen.add(tuple(name for name in ["alice", "bob"] if name in listed))
        with contextlib.closing(sqlite3.connect(data / "gateway.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert seen == {(*before,), (*before, "bob")}
