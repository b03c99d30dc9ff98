"""The main job and the sandbox's own tests, on other kernels and processors."""

import json

import pytest

from harness import Broker
from systems import builds
from systems.guest import ARM, EVERYTHING, PATIENCE, X86, Guest

pytestmark = [pytest.mark.long, pytest.mark.timeout(2 * PATIENCE)]
BROKER = "/opt/programs/broker"

# The others need a package registry.
SANDBOX_TESTS = "denials files hosts races reach resolver sockets supervisor".split()
# The runs that hold broker to an older ABI, and the tests that need a compiler, PostgreSQL or npx.
LEFT_OUT = ["abi4", "abi2", "real_clients_reach", "psql", "would_be_unsafe"]


@pytest.fixture(scope="module", params=["x86", "arm"])
def guest(request, binaries):
    machine, programs = (X86, binaries) if request.param == "x86" else (ARM, builds.for_arm())
    with Broker(binaries) as broker:
        guest = Guest(broker, machine, programs=programs)
        print(guest.run("uname --kernel-release --machine"))
        assert guest.run("cat /proc/sys/kernel/yama/ptrace_scope") == "1"
        yield guest


def serve(guest, *options, env=""):
    """Starts `broker up` with the reference server, and calls that."""
    server = f"--name all {' '.join(options)} -- node {EVERYTHING} stdio"
    start = f"{env} {BROKER} up --listen 127.0.0.1:0 --json {server} >up.json 2>up.log & echo $!"
    pid = guest.run(f"rm -f up.json; {start}", "owner")
    served = json.loads(guest.until("grep url up.json || { cat up.log; false; }", "owner"))
    guest.echo(served["url"], served["token"], "all_echo")
    guest.run(f"kill {pid}; tail --pid {pid} --follow /dev/null")


def test_a_real_client_calls_a_real_server(guest):
    serve(guest)


def test_the_self_test_finds_that_every_promise_holds(guest):
    said = guest.run(f"{BROKER} ctl doctor --self-test", "owner")
    assert said.count("ok    ") == 20


def test_the_sandbox_passes_its_tests(guest):
    files = " ".join(f"tests/sandbox/test_{name}.py" for name in SANDBOX_TESTS)
    selected = " and ".join(f"not {words}" for words in LEFT_OUT)
    variables = "BROKER_TEST_INSTALLED=/opt/tools BROKER_TEST_PROGRAMS=/opt/programs"
    pytest = "/usr/bin/python -m pytest --config-file tests/pytest.ini --rootdir . --tb short"
    print(guest.run(f"cd /opt; {variables} {pytest} -k '{selected}' {files} -v").splitlines()[-1])


@pytest.fixture
def windows_drive(guest):
    """WSL2 mounts those over 9p."""
    guest.run("""
        mkdir -p /mnt/c; mountpoint -q /mnt/c || mount -t 9p -o trans=virtio shared /mnt/c; cd /mnt/c
        rm -rf ./*; mkdir -p notes/old drafts; echo apples >notes/old/a; echo private >b; chown -R owner .
    """)


@pytest.mark.parametrize("sandbox", ["true", '"basic"'])
def test_grants_work_on_9p(guest, windows_drive, sandbox):
    script = "cd /mnt/c; cat notes/old/a; cd drafts; mkdir a; echo made >a/c; cat a/c ../b; >../notes/d"
    rule = f'command = "sh"\nargs = ["-c", "{script}"]\nread = ["/mnt/c/notes"]\nwrite = ["/mnt/c/drafts"]'
    policy = f"[servers.a]\n{rule}\nsandbox = {sandbox}"
    guest.run(f"mkdir -p 9p; echo '{policy}' >9p/policy.toml; chmod 600 9p/policy.toml", "owner")
    guest.attempt(f"BROKER_HOME=~/9p {BROKER} stdio --server a </dev/null | cat >said", "owner")
    assert guest.run("cat said; ls /mnt/c/notes", "owner").split() == ["apples", "made", "old"]


def test_host_tools_read_on_9p(guest, windows_drive):
    call = {"name": "files_read", "arguments": {"path": "/mnt/c/notes/old/a"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    assert "apples" in guest.run(f"echo '{request}' | {BROKER} stdio", "owner")


def test_a_kernel_with_landlock_off_says_how_to_turn_it_on_or_do_without(broker, binaries):
    guest = Guest(broker, X86, "lsm=yama", programs=binaries)
    for command in ["up", "ctl install", "ctl doctor"]:
        status, said = guest.attempt(f"{BROKER} {command}", "owner")
        assert status == 1 and "Add `landlock` to `lsm=`" in said and "BROKER_WITHOUT_LANDLOCK=1" in said
    serve(guest, "--no-sandbox", env="BROKER_WITHOUT_LANDLOCK=1")
