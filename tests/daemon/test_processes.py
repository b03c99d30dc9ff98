"""Whichever process dies, no other is left behind and service returns."""

import json
import signal
import subprocess

import pytest

from harness import ACCOUNT, IS_ROOT, needs_root, wait_for
from harness.backend import KEY, all_end
from harness.stdio import USER, hand_over

# A grandchild in a session of its own, an orphan, and a server that ignores both EOF and SIGTERM.
STUBBORN = "trap '' TERM; setsid sleep 1000 & (sleep 1000 &); sleep 1000"


def status(process):
    with open(f"/proc/{process.pid}/status") as lines:
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


@pytest.mark.parametrize("cause", ["removed", "SIGTERM", "SIGKILL", "keeper killed", "keeper stopped"])
def test_the_whole_tree_ends(daemon, cause):
    tunnel = daemon.serve(daemon.allow("tree", STUBBORN))
    tree = wait_for(lambda: len(found := daemon.family("sleep")) == 3 and found)
    keeper, everything = daemon.one("broker-keeper"), daemon.family()
    if cause.startswith("SIG"):
        daemon.process.terminate() if cause == "SIGTERM" else daemon.process.kill()
        return all_end(everything)
    if cause == "keeper killed":
        keeper.kill()
        assert "lost its keeper" in tunnel.next("server_offline")["message"]
        tunnel.started()
    else:
        if cause == "keeper stopped":
            keeper.suspend()
        tunnel.send("desired_state_update", removed=["tree"])
    all_end([keeper, *tree])


def test_a_server_outlives_tunneld_and_gets_past_a_half_written_line(daemon):
    gate = daemon.broker.top / "gate"
    gate.mkdir()
    script = f"head -c 10 >/dev/null; echo {{}}; until [ -e '{gate}/open' ]; do sleep 0.05; done; exec cat"
    server = daemon.allow("echo", script, read=[gate])
    tunnel = daemon.serve(server)
    assert tunnel.ask("echo", {"pad": "x" * 5_000_000}) == {}
    daemon.one("broker-tunneld").kill()
    tunnel = daemon.accept(server)
    assert tunnel.hello["currently_running"] == ["echo"]
    (gate / "open").touch()
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}


def test_each_process_has_only_what_it_needs(daemon):
    daemon.serve(daemon.allow("echo", "exec cat", tools={"deny": ["x"]}), env={"BROKER_API_KEY": KEY})
    for name in ["broker-tunneld", "broker-filter", "broker-scrubber", "cat"]:
        process = daemon.one(name)
        facts = wait_for(lambda process=process: (now := status(process))["Seccomp"] == "2" and now)
        assert (facts["NoNewPrivs"], int(facts["CapPrm"], 16)) == ("1", 0), name
        assert set(process.uids()) == {ACCOUNT.pw_uid} and not process.children()
        assert facts["NSsid"] == str(process.pid), f"{name} could have a terminal"
    if IS_ROOT:
        # chown, dac_override, kill, setgid, setuid, setpcap
        assert status(daemon.process)["CapBnd"] == status(daemon.process)["CapPrm"] == f"{0x1E3:016x}"
        assert not [process for process in daemon.family() if KEY in str(process.environ())]
    assert not [process for process in daemon.family() if KEY in str(process.cmdline())]


def test_under_nohup_a_hangup_stops_nothing(daemon):
    echo = daemon.allow("echo", "exec cat")
    daemon.launch(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    tunnel = daemon.accept(echo)
    tunnel.started()
    daemon.process.send_signal(signal.SIGHUP)
    tunnel.want(daemon.allow("other", "exec cat"))
    while json.loads(tunnel.next_text()).get("ok") is not True:
        pass
    assert tunnel.ask("echo", {"id": 1}) == {"id": 1}


def test_a_local_client_that_dies_takes_its_server_along(daemon):
    daemon.allow("tree", STUBBORN)
    daemon.process = daemon.broker.start("stdio", "--server", "tree", *USER, stdout=subprocess.PIPE)
    wait_for(lambda: len(daemon.family("sleep")) == 3)
    everything = daemon.family()
    daemon.process.stdout.close()
    all_end(everything)


def test_a_local_client_that_discards_the_output_is_served(daemon):
    notes = daemon.broker.top / "notes"
    notes.mkdir()
    # A server that is being stopped has a second to end by itself.
    daemon.allow("slow", f"sleep 2; cat >'{notes}/said'", write=[hand_over(notes)])
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    process = daemon.broker.start("stdio", "--server", "slow", *USER, **streams)
    process.communicate(b"{}\n", timeout=30)
    assert (notes / "said").read_text() == "{}\n"


@needs_root
def test_each_account_gets_its_own_files_in_a_servers_home(daemon):
    daemon.allow("mark", 'echo "$USER" >> "$TMPDIR/mark"; cat "$TMPDIR/mark"')
    runs = [
        daemon.broker.run("stdio", "--server", "mark", "--user", user)
        for user in ["nobody", "daemon", "nobody"]
    ]
    assert [run.stdout.split() for run in runs] == [["nobody"], ["daemon"], ["nobody", "nobody"]]


def test_a_new_tunneld_sends_no_empty_line_after_whole_ones(daemon):
    server = daemon.allow("strict", 'while read x; do echo "${x:?}"; done')
    assert daemon.serve(server).ask("strict", {"id": 1}) == {"id": 1}
    daemon.one("broker-tunneld").kill()
    assert daemon.accept(server).ask("strict", {"id": 2}) == {"id": 2}


def test_a_server_is_stopped_when_its_tool_filter_dies(daemon):
    tunnel = daemon.serve(daemon.allow("guarded", "read x; exit 3", tools={"deny": ["x"]}))
    tunnel.call("guarded", {"method": "ping"})
    assert tunnel.next("server_offline")["message"] == "guarded exited with status 3."
    tunnel.started()
    daemon.one("broker-filter").kill()
    assert tunnel.next("server_offline")["message"] == "guarded lost its tool filter."


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_servers_outlive_the_log_scrubber_and_their_secrets_stay_masked(daemon, fault):
    script = 'while read x; do echo "first" >&2; echo "key $TOKEN" >&2; echo "$x"; done'
    talker = daemon.allow("talker", script, remote_env=["TOKEN"]) | {"env": {"TOKEN": "hunter2222"}}
    tunnel = daemon.serve(talker, daemon.allow("mortal", "read x; exit 3"))
    scrubber = daemon.one("broker-scrubber")
    getattr(scrubber, fault)()

    # Reporting this death waits for the scrubber, which is how a stopped one is noticed.
    tunnel.call("mortal", {"method": "ping"})
    assert tunnel.next("server_offline")["message"] == "mortal exited with status 3."
    tunnel.started()
    all_end([scrubber])
    assert tunnel.ask("talker", {"id": 1}) == {"id": 1}
    wait_for(lambda: "key ***" in daemon.log("child-talker"))
    assert "hunter2222" not in daemon.log("child-talker")
    assert "the log scrubber ended" in daemon.log()


def test_a_server_that_cannot_start_is_reported_with_the_step_that_failed(daemon):
    folder = daemon.broker.top / "closed"
    folder.mkdir(mode=0)
    server = daemon.allow("stuck", "exec cat", working_dir=str(folder))
    daemon.launch()
    try:
        error = daemon.accept(server).failed()
    finally:
        folder.chmod(0o700)
    assert f"could not be started: can't enter its working directory {folder}: Permission denied" in error
