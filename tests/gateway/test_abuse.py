"""One caller must not harm another: each kind of abuse alone, and in the long test all of them at once."""

import contextlib
import json
import os
import resource
import sys
import time
from pathlib import Path

import pytest

from accounts.people import audit
from gateway import abusers
from gateway.abusers import MIB, Caller, tool_call
from harness import IS_ROOT, Broker, running, wait_for
from harness.client import Legacy, value
from harness.stack import Gateway
from harness.world import World

# Most of it is the pool of 1 GiB for requests and results. docs/limits.md states it.
MEMORY_BOUND = 1280 * MIB
SECONDS = int(os.environ.get("BROKER_TEST_ABUSE_SECONDS", 300))


@pytest.fixture(autouse=True)
def many_descriptors():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))


@pytest.fixture
def world(broker):
    world = World(broker, Gateway(broker, "--auto-approve", descriptors=1024))
    world.puppet("puppet", "legacy")
    return world.ready("puppet")


def another_token(world, *limits, user="alice"):
    return world.gateway.admin("token", "create", "--user", user, *limits)


@pytest.mark.parametrize("kind", [abusers.idle_connections, abusers.hoarded_connections])
def test_connections_past_the_limit_cost_only_the_caller_who_opened_them(world, kind):
    client = world.client(Legacy, "puppet")
    held = client.start_call("hold", progress=0, gate="kept", steps=1)
    held.next()
    abuser = Caller(world.gateway.port, another_token(world))
    for _ in range(11):
        kind(abuser)
    world.client(Legacy, "puppet").call("release", gates=["kept"])
    assert value(held.next()) == "kept"
    abuser.let_go()


@pytest.mark.parametrize(
    "kind, rounds, mebibytes",
    [
        (abusers.unfinished_requests, 30, 120),
        (abusers.departed_clients, 1, 80),
        (abusers.refused_batches, 1, 160),
    ],
)
def test_memory_stays_in_proportion(world, kind, rounds, mebibytes):
    before = peak_memory(world.gateway)
    abuser = Caller(world.gateway.port, another_token(world))
    for _ in range(rounds):
        kind(abuser)
    assert value(world.client(Legacy, "puppet").call("echo")) == {}
    assert peak_memory(world.gateway) - before < mebibytes * MIB
    abuser.let_go()


def peak_memory(gateway):
    if sys.platform != "linux":
        return gateway.process.memory_info().rss
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


def test_a_loop_of_denied_calls_is_counted_whole_in_few_entries(world):
    abuser = Caller(world.gateway.port, another_token(world, "--label", "loop", "--tool", "puppet/echo"))
    for _ in range(4):
        abusers.denied_calls(abuser)
    abuser.post(tool_call("echo"))

    def entries():
        found = audit(world.gateway, "loop", "tools/call")
        return sum(entry["count"] for entry in found) == 2001 and found

    found = wait_for(entries)
    assert len(found) < 400
    assert [entry["name"] for entry in found if entry["outcome"] == "ok"] == ["echo"]


def latencies(caller, seconds):
    """Calls 100 times a second, with a new connection and session each second. Every call must succeed."""
    times = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        caller.connection.close()
        assert caller.initialize()[0] == 200
        status, large = caller.post(tool_call("big", size=MIB))
        assert status == 200 and len(large) > MIB, large
        for number in range(100):
            start = time.perf_counter()
            status, reply = caller.post(tool_call("echo", number=number))
            times.append(time.perf_counter() - start)
            assert status == 200 and value(json.loads(reply[reply.index(b"{") :])) == {"number": number}
            time.sleep(0.01)
    return sorted(times)


def schedule(process, policy, priority=0):
    """Sets the policy of a process and its descendants."""
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setscheduler(member.pid, policy, os.sched_param(priority))


def set_aside(process):
    """Leaves a process and its descendants only the idle time of one processor."""
    schedule(process, os.SCHED_IDLE)
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(member.pid, {max(os.sched_getaffinity(0))})
            # Linux shares the processors among sessions first, and each part of a daemon has its own.
            autogroup = Path(f"/proc/{member.pid}/autogroup")
            if os.getsid(member.pid) != os.getsid(0) and autogroup.exists():
                autogroup.write_text("19")


@contextlib.contextmanager
def ahead_of_all(device):
    """This thread and a device never wait for a processor meanwhile."""
    first = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
    schedule(device.process, first, 1)
    os.sched_setscheduler(0, first, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def p99(times):
    return times[len(times) * 99 // 100]


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.skipif(not IS_ROOT, reason="needs root, to give the honest client real-time priority")
def test_ten_abusers_at_once_cost_an_honest_client_no_call_and_little_time(world, binaries):
    """All but the gateway stand for other machines. So the abusers must not take the gateway's processors,
    and the honest client and its device must not wait for those: only the gateway's own delay is to be timed.
    """
    gateway = world.gateway
    elsewhere = world.broker.enter_context(Broker(binaries))
    hostile = World(elsewhere, gateway, user="mallory")
    hostile.puppet("puppet", "legacy", "cheap-big")
    hostile.ready("puppet")
    honest = Caller(gateway.port, world.token)
    latencies(honest, 1)
    with ahead_of_all(world.device):
        quiet = latencies(honest, min(SECONDS, 20))
    disk_before = sum(file.stat().st_size for file in gateway.data.iterdir())

    processes = [hostile.device.process]
    logs = {kind.__name__: elsewhere.top / f"{kind.__name__}.rounds" for kind in abusers.KINDS}
    for name, log in logs.items():
        limits = ["--tool", "puppet/echo"] if name in ("denied_calls", "refused_batches") else []
        token = another_token(world, *limits, user="mallory")
        command = [sys.executable, abusers.__file__, name, gateway.port, token]
        processes.append(elsewhere.launch(command, log=log))
    # By then they have started the instances that they use.
    wait_for(lambda: all("round" in log.read_text() for log in logs.values()), 60)
    for process in processes:
        set_aside(process)
    cpu_before = sum(gateway.process.cpu_times()[:2])
    with ahead_of_all(world.device):
        abused = latencies(honest, SECONDS)

    assert all(map(running, processes))
    rounds = {name: log.read_text().count("round\n") for name, log in logs.items()}
    grown = sum(file.stat().st_size for file in gateway.data.iterdir()) - disk_before
    print(f"\nrounds of abuse: {rounds}")
    for name, times in [("quiet", quiet), ("abused", abused)]:
        figures = [f"{1000 * seconds:.2f}" for seconds in [times[len(times) // 2], p99(times), times[-1]]]
        print(f"{name}: {len(times)} calls; median, p99 and slowest in ms: {', '.join(figures)}")
    print(f"peak memory {peak_memory(gateway) // MIB} MiB, database +{grown // MIB} MiB")
    print(f"gateway's CPU {sum(gateway.process.cpu_times()[:2]) - cpu_before:.0f} s in {SECONDS} s")
    assert all(rounds.values())
    assert p99(abused) < 5 * p99(quiet)
    assert peak_memory(gateway) < MEMORY_BOUND
