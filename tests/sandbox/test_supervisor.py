"""The supervisor as a process: its caps, its death, and systems that can't have one."""

import os
import subprocess
import sys

import pytest

from harness.backend import KEY, all_end
from harness.stdio import AS_ACCOUNT, hand_over

# Runs a command under a seccomp filter that fails one call, or under one that has a listener.
RESTRICT = """
import ctypes, os, struct, sys
libc, (number, flags) = ctypes.CDLL(None), map(int, sys.argv[1:3])
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc.prctl(38, 1, 0, 0, 0)
seccomp = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
assert libc.syscall(seccomp, 1, flags, struct.pack("HP", len(steps), ctypes.addressof(program))) >= 0
if os.fork() == 0:
    os.execv(sys.argv[3], sys.argv[3:])
os.wait()
"""
PIDFD_GETFD, NO_CALL, NEW_LISTENER = 438, 9999, 8


def test_it_changes_the_priority_of_its_own_processes_only(owner, abi):
    bystander = owner.daemon.broker.launch(["sleep", "1000"], process_group=0, **AS_ACCOUNT)
    owner.probe()
    owner.run("child = subprocess.Popen(['sleep', '1000'], process_group=0)")
    ioprio_set = {"x86_64": 251, "aarch64": 30}[os.uname().machine]
    changes = [
        "os.setpriority(os.PRIO_PROCESS, {}, 19)",
        "os.setpriority(os.PRIO_PGRP, {}, 19)",
        "os.sched_setaffinity({}, [min(os.sched_getaffinity(0))])",
        "os.sched_setscheduler({}, os.SCHED_IDLE, os.sched_param(0))",
        f"syscall({ioprio_set}, 1, {{}}, 3 << 13)",
        "resource.prlimit({}, resource.RLIMIT_NOFILE, (9, 9))",
        "os.kill({}, 0)",
        "os.killpg({}, 0)",
    ]
    before = bystander.nice()
    for change in changes:
        owner.value(change.format("child.pid"))
        owner.denied(change.format(bystander.pid), change.format("supervisor"))
    # No account has this id, so a fault here could harm nobody.
    owner.denied("os.setpriority(os.PRIO_USER, 1234567, 19)")
    assert bystander.nice() == before


def test_when_the_supervisor_dies_the_server_dies(owner, abi):
    owner.probe()
    seccomp = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
    owner.denied(f"syscall({seccomp}, 1, {NEW_LISTENER}, 0)", "os.unshare(os.CLONE_NEWUSER)")
    owner.value("subprocess.Popen('trap \"\" TERM; exec sleep 1000', shell=True, start_new_session=True)")
    tree = [owner.daemon.one("sleep"), owner.daemon.one("python")]
    owner.daemon.one("broker-super").kill()
    assert "probe lost its supervisor" in owner.tunnel.next("server_offline")["message"]
    all_end(tree)


def test_a_supervisor_has_no_more_than_its_servers_account(owner):
    owner.daemon.serve(owner.allow_probe())
    supervisor, server = owner.daemon.one("broker-super"), owner.daemon.one("python")
    assert supervisor.uids() == server.uids() and 0 not in supervisor.uids()
    with open(f"/proc/{supervisor.pid}/status") as file:
        status = dict(line.split(":\t", 1) for line in file.read().splitlines())
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")


def test_the_cap_on_processes_holds_against_forks_at_once(owner, abi):
    owner.probe(processes=8)
    started = owner.run("""
        children = []
        def start():
            try:
                children.append(subprocess.Popen(['sleep', '1000']))
            except BlockingIOError:
                pass
        threads = [threading.Thread(target=start) for _ in range(30)]
        for step in ['start', 'join']:
            for thread in threads:
                getattr(thread, step)()
        result = len(children)
    """)
    assert started == 7
    owner.advice("--processes 16")
    assert "`processes = 8`" in owner.daemon.log("child-probe")
    owner.value("children[0].kill(), children[0].wait(), subprocess.check_call(['true'])")


@pytest.mark.parametrize(
    "use",
    [
        "kept.append(b'x' * (20 << 20))",
        "kept.append(subprocess.Popen([sys.executable, '-c', 'a = b\"x\" * (20 << 20); input()'], stdin=-1))",
        "kept.append(__import__('mmap').mmap(-1, 20 << 20)) or kept[-1].write(b'x' * (20 << 20))",
        "os.write(ctypes.CDLL(None).memfd_create(b'a', 0), b'x' * (20 << 20))",
    ],
    ids=["heap", "children", "shared", "memory file"],
)
def test_a_server_over_its_cap_on_memory_is_ended_and_told_of(owner, use):
    owner.probe(memory="100M")
    owner.run(f"kept = []; {use}")
    owner.tunnel.call("probe", {"code": f"[({use}) for _ in range(8)], time.sleep(100)"})
    message = owner.tunnel.next("server_offline")["message"]
    assert '`memory = "100M"`' in message and "server grant probe --memory 200M" in message


def test_pages_that_forks_share_count_once(owner):
    owner.probe(memory="100M")
    owner.run("""
        kept = b'x' * (50 << 20)
        for _ in range(4):
            if os.fork() == 0:
                time.sleep(1000)
        time.sleep(1)
    """)
    assert owner.value("len(kept)") == 50 << 20


@pytest.mark.parametrize("restriction", [(PIDFD_GETFD, 0), (NO_CALL, NEW_LISTENER)], ids=["docker", "wsl2"])
def test_where_no_supervisor_can_run_only_the_explicit_choice_does(owner, restriction):
    daemon, secret = owner.daemon, owner.write("secret")
    full, basic = owner.allow_probe("full"), owner.allow_probe(sandbox="basic")
    hand_over(owner.home)
    run = [daemon.broker.program, "run", "--backend", daemon.url, "--api-key", KEY]
    daemon.broker.launch([sys.executable, "-c", RESTRICT, *restriction, *run], **AS_ACCOUNT)
    owner.tunnel = daemon.accept(basic)
    owner.tunnel.started()
    owner.denied(f"open('{secret}')", "open('/proc/1/cmdline')", "os.kill(supervisor, 0)")
    assert owner.value("open('/proc/self/oom_score_adj').read()") == "1000\n"
    daemon.state(
        lambda state: state["servers"] and "no supervisor" in str(state["servers"][0]["confinement"])
    )

    owner.tunnel.want(full)
    failure = owner.tunnel.failed()
    assert "doesn't let it have a supervisor" in failure and "basic" in failure


def test_doctor_finds_by_trying_that_no_supervisor_can_run(broker):
    doctor = [sys.executable, "-c", RESTRICT, PIDFD_GETFD, 0, broker.program, "ctl", "doctor"]
    said = broker.launch(doctor, stdout=subprocess.PIPE, text=True).stdout.read()
    assert "FAIL  sandbox      this system doesn't let a server have a supervisor" in said
