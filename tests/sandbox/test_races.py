"""A second thread swaps each supervised call's argument for a forbidden one, and never gets it through."""

import select
import socket
from pathlib import Path

from harness.stdio import AS_ACCOUNT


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
