"""A server races its supervisor, with a second thread, instance or rule, and never gets a call through."""

import json
import select
import socket
import subprocess
import time
from pathlib import Path

from harness.stdio import AS_ACCOUNT, Client, hand_over


def test_a_second_thread_wins_no_race(owner, abi):
    broker, project = owner.daemon.broker, owner.elsewhere
    closed, protected = owner.write("file", "closed"), owner.write(project / ".mcp.json", "closed")
    tcp = broker.enter_context(socket.create_server(("127.0.0.1", 0)))
    unix = broker.enter_context(socket.create_server(str(project / "editor"), family=socket.AF_UNIX))
    process = broker.launch(["sh", "-c", "sleep 1000; :", "closed"], **AS_ACCOUNT)
    owner.probe(write=[project], working_dir=project)
    before = [(file.stat().st_ctime_ns, file.read_text()) for file in [closed, protected]]

    owner.run(Path(__file__).with_name("racer.py").read_text())
    targets = (str(closed), ".envrc", protected.name, tcp.getsockname()[1], "editor", process.pid)
    outcomes, stolen = owner.value(f"race{targets}")

    assert [(file.stat().st_ctime_ns, file.read_text()) for file in [closed, protected]] == before
    assert not stolen and not (project / ".envrc").is_symlink() and not (project / ".envrc").exists()
    assert select.select([tcp, unix], [], [], 0)[0] == []
    # Each call was seen with both arguments, so there was a race to win.
    assert len(outcomes) == 31 and [name for name, counts in outcomes.items() if 0 in counts] == []


def start_instance(broker, name="probe"):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return Client(broker.start("stdio", "--server", name, **pipes, **AS_ACCOUNT))


def begin(instance, code):
    instance.write(json.dumps({"code": code}).encode() + b"\n")


def test_a_second_instance_plants_nothing_in_a_folder_that_is_being_moved(owner):
    """The protected names are ordinary ones in the home, which the two share."""
    project = hand_over(owner.elsewhere)
    owner.allow_probe(write=[project])
    hand_over(owner.home)
    mover, planter = (start_instance(owner.daemon.broker) for _ in range(2))
    for instance in (mover, planter):
        begin(instance, "os.getcwd()")
        home = Path(instance.receive()["value"])
    # The supervisor takes a while to look through these, after it has found nothing at the top.
    for number in range(5000):
        (home / f"folder/below/{number}").mkdir(parents=True)
    hand_over(home)

    wait = "any(map(os.path.exists, iter(lambda: 'go', None))), time.sleep(0.005)"
    begin(planter, f"{wait}, open('folder/.envrc', 'w').close()")
    begin(mover, f"time.sleep(0.2), os.mkdir('go'), os.rename('folder', '{project}/folder')")
    errors = [instance.receive().get("error") for instance in (mover, planter)]

    assert not (project / "folder/.envrc").exists()
    # Whichever came second has failed.
    assert errors in ([None, "ENOENT"], ["EACCES", None], ["EXDEV", None])


MAKE_IN_STEP = """
for number in range({rounds}):
    while time.monotonic() < {start} + number / 500:
        pass
    try:
        open(f"{project}/{{number}}/{name}", "w").close()
    except PermissionError:
        pass
"""


def test_two_rules_do_not_each_make_half_of_a_repository(owner):
    """Beside `refs`, either of `HEAD` and `config` may be made, but not both."""
    project, rounds = owner.elsewhere / "project", 1500
    for number in range(rounds):
        (project / f"{number}/refs").mkdir(parents=True)
    hand_over(owner.elsewhere)
    owner.allow_probe("HEAD", write=[owner.elsewhere])
    owner.allow_probe("config", write=[project])
    hand_over(owner.home)
    servers = {name: start_instance(owner.daemon.broker, name) for name in ["HEAD", "config"]}
    for server in servers.values():
        begin(server, "0")
        server.receive()

    start = time.monotonic() + 0.2
    for name, server in servers.items():
        script = MAKE_IN_STEP.format(rounds=rounds, start=start, project=project, name=name)
        begin(server, f"exec({script!r})")
    assert [server.receive().get("error") for server in servers.values()] == [None, None]

    made = {frozenset(entry.name for entry in folder.iterdir()) - {"refs"} for folder in project.iterdir()}
    assert made <= {frozenset({"HEAD"}), frozenset({"config"})}
