"""The daemon and `up` say what is really wrong, and act on no half-written file."""

import json
import os
import resource
import time

from harness import wait_for
from harness.backend import KEY


def status(daemon):
    return daemon.broker.run("ctl", "status", check=False).returncode


def test_a_server_in_a_crash_loop_is_not_running_until_it_lasts(daemon):
    # It exits with 0, as some launchers do whose child has failed.
    daemon.serve(daemon.allow("loop", "test -e mended && exec cat; sleep 1"))
    state = daemon.state(lambda state: state["servers"][0]["restarts"] >= 2 and state["servers"][0]["pid"])
    assert state["servers"][0]["state"] == "crashed"
    assert status(daemon) == 1
    (daemon.broker.home / "state/homes/loop/mended").touch()
    daemon.state(lambda state: state["servers"][0]["state"] == "running")
    assert status(daemon) == 0


def test_out_of_descriptors_each_server_works_or_says_why(daemon):
    servers = [daemon.allow(f"s{number}", "exec cat") for number in range(30)]
    daemon.launch(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    tunnel = daemon.accept(*servers)
    outcomes = {}
    while len(outcomes) < len(servers):
        frame = json.loads(tunnel.next_text())
        if frame["type"] == "server_spawn_result":
            outcomes[frame["server_id"]] = frame.get("error")
    working = {name for name, error in outcomes.items() if not error}
    assert 5 < len(working) < 30
    assert all("128 files" in error and "ulimit -n" in error for error in outcomes.values() if error)
    for name in working:
        tunnel.call(name, {"id": name})
    while working:
        if (frame := json.loads(tunnel.next_text()))["type"] == "mcp_frame":
            working.remove(frame["frame"]["id"])


def test_a_policy_that_is_rewritten_in_place_restarts_nothing(daemon):
    tunnel = daemon.serve(daemon.allow("a", "exec cat"), daemon.allow("b", "exec cat"))
    policy = daemon.broker.home / "policy.toml"
    text = policy.read_text()
    with policy.open("w", buffering=1) as file:
        for part in ["", *text.partition("[servers.b]")]:
            file.write(part)
            # Any change in the folder has the daemon look. Its own pause before that is 0.1 s.
            (daemon.broker.home / "unrelated").write_text("")
            time.sleep(0.3)
    wait_for(lambda: "settings reloaded" in daemon.log())
    assert tunnel.ask("b", {"id": 1}) == {"id": 1}
    assert daemon.log().count("settings reloaded") == 1


def test_a_policy_that_is_a_fifo_is_refused(daemon):
    tunnel = daemon.serve(daemon.allow("a", "exec cat"))
    broker, fifo = daemon.broker, daemon.broker.home / "fifo"
    os.mkfifo(fifo, 0o600)
    fifo.replace(broker.home / "policy.toml")
    assert "is a FIFO" in daemon.state(lambda state: state["policy_error"])["policy_error"]
    assert tunnel.ask("a", {"id": 1}) == {"id": 1}
    daemon.process.terminate()
    daemon.process.wait(30)
    run = ["run", "--backend", daemon.url, "--api-key", KEY]
    for command in [run, ["up"], ["ctl", "server", "list"], ["ctl", "server", "add", "b", "--", "cat"]]:
        done = broker.run(*command, check=False, timeout=30)
        assert done.returncode == 1 and "is a FIFO" in done.stderr, command


def test_up_ends_with_the_reason_when_the_spawner_cannot_start(broker):
    spawner = broker.top / "programs/broker-spawner"
    spawner.parent.mkdir()
    os.link(broker.program, spawner.with_name("broker"))
    spawner.write_text("#!/bin/sh\necho 'broker: out of order' >&2\nexit 1\n")
    spawner.chmod(0o755)
    broker.program = spawner.with_name("broker")
    done = broker.run("up", "--listen", "127.0.0.1:0", check=False, timeout=30)
    assert done.returncode == 1 and "out of order" in done.stderr
