"""`server trace`: live, masked, stored nowhere, and no burden on the server."""

import os
import re
import signal

import pytest

from ctl.owner import call
from harness import needs_root, wait_for
from harness.client import Legacy
from harness.environment import open_folder
from harness.files import files_with
from harness.processes import running

SECRET = 'hu"sh/é-1234'


class Trace:
    def __init__(self, ctl, name, *options):
        self.file = ctl.broker.enter_context(open_folder()) / "trace"
        self.process = ctl.broker.start("ctl", "server", "trace", name, *options, log=self.file)
        self.shows(f"Tracing {name}")

    def text(self):
        return self.file.read_text()

    def shows(self, pattern):
        return wait_for(lambda: re.search(pattern, self.text()), 30)

    def viewer(self):
        [viewer] = self.process.children()
        return viewer


@pytest.fixture
def served(ctl, online):
    """The probe as `a`, with a secret. Returns a function that calls it and gives its report."""
    ctl("server", "add", "a", "-e", "MINE", "--", *ctl.probe, env={"MINE": SECRET})

    def report(token=online.token, server="a", **arguments):
        return wait_for(lambda: call(online, token, server, **arguments), 60)

    report()
    return report


def test_each_message_is_shown_with_its_time_and_instance_and_no_secret(ctl, online, served):
    ctl("server", "add", "b", "--", *ctl.probe)
    trace = Trace(ctl, "a", "--full")
    served(server="b", path="for-another-server")
    first = served(path="\x1b[2J\u202emarker")
    second = served(online.admin("token", "create", "--user", "ann"), path="second")
    for report, path in [(first, "marker"), (second, "second")]:
        number = trace.shows(rf"\d\d:\d\d:\d\d\.\d{{3}} (#\d) --> .*tools/call.*{path}")[1]
        trace.shows(rf"{number} <-- \(\d+\.\d ms\) .*{report['pid']}")
        trace.shows(rf"{number} is pid {report['pid']}, for ")
    assert first["pid"] != second["pid"] and first["env"]["MINE"] == SECRET

    # A secret that is set during the trace is masked too.
    ctl("server", "secret", "set", "a", "LATER", input="l4ter-value")
    wait_for(lambda: "LATER" in served()["env"])
    trace.shows(r'LATER\\": \\"\*\*\*')
    for text in ["sh/", "-1234", "l4ter", "for-another-server", "\x1b", "\u202e"]:
        assert text not in trace.text()
    assert not files_with("marker", ctl.top)


def test_the_viewer_is_confined_and_the_request_is_private(ctl, online, served):
    trace = Trace(ctl, "a")
    status = open(f"/proc/{trace.viewer().pid}/status").read()
    assert "Seccomp:\t2" in status and trace.viewer().uids().effective != 0
    [request] = (ctl.home / "state/trace").iterdir()
    assert request.stat().st_mode & 0o077 == 0


@needs_root
def test_the_viewer_and_the_spawner_hold_no_end_of_the_fifo(ctl, online, served):
    """Both hide their descriptors from their own account."""
    trace = Trace(ctl, "a")

    def holds_fifo(process):
        folder = f"/proc/{process.pid}/fd"
        return any(os.path.realpath(f"{folder}/{name}").endswith("/fifo") for name in os.listdir(folder))

    assert holds_fifo(trace.process) and not holds_fifo(trace.viewer())
    wait_for(lambda: not holds_fifo(online.daemon))


def test_a_reader_that_stops_misses_messages_and_holds_up_no_call(ctl, online, served):
    trace = Trace(ctl, "a")
    trace.process.suspend()
    client = Legacy(f"{online.url}/mcp/a", online.token)
    for _ in range(12):
        assert "result" in client.call("report", must_read="x" * (2 << 20))
    trace.process.resume()
    trace.shows(r"\d+ message\(s\) came too fast")
    trace.shows(r"xxx… \(2097\d+ bytes\)")
    served(path="afterwards")
    trace.shows("afterwards")
    assert max(map(len, trace.text().splitlines())) < 600


def test_a_trace_outlives_tunneld_and_its_request_does_not_outlive_it(ctl, online, served):
    trace, other = Trace(ctl, "a"), Trace(ctl, "a")
    [tunneld] = [child for child in online.daemon.children() if "tunneld" in child.name()]
    tunneld.kill()
    trace.shows(r"(?s)Tracing.*Tracing")
    other.viewer().kill()
    assert other.process.wait(30) == 1
    served(path="again")
    trace.shows("again")

    viewer = trace.viewer()
    trace.process.send_signal(signal.SIGINT)
    wait_for(lambda: not running(viewer))
    ctl("server", "restart", "a")
    wait_for(lambda: not list((ctl.home / "state/trace").iterdir()))


def test_it_says_when_there_is_nothing_to_trace(ctl, online):
    assert "no rule named b" in ctl.fails("server", "trace", "b")
    online.daemon.terminate()
    online.daemon.wait(30)
    assert "no daemon" in ctl.fails("server", "trace", "b")
