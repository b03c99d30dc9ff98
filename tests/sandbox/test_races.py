"""A server races its supervisor, with a second thread or a second instance, and never gets a call through."""

import json
import select
import socket
import subprocess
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


def start_instance(broker):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return Client(broker.start("stdio", "--server", "probe", **pipes, **AS_ACCOUNT))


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
