"""The test takes tunneld's place on the real socketpair, as if it had been taken over."""

import contextlib
import json
import os
import random
import shutil
import socket
import struct
import sys

import pytest

from harness import running, wait_for

HELLO, CONNECTION, KEEP_ONLY, WANT, DROP, STORE, UNRESPONSIVE, STRAY = (bytes([n]) for n in range(8))
WELCOME, RESUMED, READY, STARTED, FAILED, STOPPING, ENDED, SETTLED = range(8)
WANT_ON_DEMAND, START_INSTANCE = bytes([11]), bytes([12])
OFFERED, INSTANCE, INSTANCE_STARTED = 10, 11, 0
SECRET = "owner-planted-5c1e"

# Hands its end of the socketpair to the test, and lives until the spawner ends it.
STAND_IN = """#!{python}
import os, signal, socket
with socket.socket(socket.AF_UNIX) as test:
    test.connect({path!r})
    socket.send_fds(test, [b"x"], [0])
os.close(0)
signal.pause()
"""


def count(number):
    return bytes([number]) if number < 251 else b"\xfc" + struct.pack("<I", number)


def text(value):
    return count(len(value.encode())) + value.encode()


def texts(values):
    return count(len(values)) + b"".join(map(text, values))


def pairs(values):
    return count(len(values)) + b"".join(text(key) + text(value) for key, value in values.items())


def framed(body):
    return struct.pack("<IB", len(body), 0) + body


def want(name, command, args, env=None, folder=None):
    place = b"\1" + text(folder) if folder else b"\0"
    return WANT + text(name) * 2 + text(command) + texts(args) + pairs(env or {}) + place


class Link:
    def __init__(self, listener):
        with listener.accept()[0] as stand_in:
            self.socket = socket.socket(fileno=socket.recv_fds(stand_in, 1, 1)[1][0])
        self.socket.settimeout(30)
        self.reader, self.heard = self.socket.makefile("rb"), b""
        assert self.event() == WELCOME

    def send(self, *bodies):
        self.socket.sendall(b"".join(map(framed, bodies)))

    def event(self):
        body = self.reader.read(struct.unpack("<IB", self.reader.read(5))[0])
        self.heard += body
        return body[0]

    def events_up_to(self, last):
        return list(iter(self.event, last))

    def greet(self):
        self.send(HELLO + b"\1" + text("https://backend.test") + text("") * 3, KEEP_ONLY + texts([]))
        self.events_up_to(READY)
        return self

    def wait_for_its_end(self):
        with contextlib.suppress(ConnectionError):
            while self.socket.recv(1 << 16):
                pass


@pytest.fixture
def links(daemon):
    """Each call is the link of the next tunneld that the spawner starts."""
    broker, folder = daemon.broker, daemon.broker.top / "programs"
    folder.mkdir()
    for name in ["broker", "broker-spawner"]:
        shutil.copy(broker.program.with_name(name), folder)
    path = str(broker.top / "test.sock")
    (folder / "broker-tunneld").write_text(STAND_IN.format(python=sys.executable, path=path))
    (folder / "broker-tunneld").chmod(0o755)
    broker.program = folder / "broker"
    daemon.allow("leaky", 'echo "using $TOKEN" >&2; exit 1', remote_env=["TOKEN"])
    daemon.allow("echo", "/bin/cat", "-")
    (broker.home / "state").mkdir()
    secrets = {"version": 1, "servers": {"leaky": {"TOKEN": SECRET}}}
    (broker.home / "state/secrets.json").write_text(json.dumps(secrets))
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        listener.settimeout(60)
        daemon.launch()
        yield lambda: Link(listener)
        assert running(daemon.process)
        assert {record["server"] for record in daemon.audit() if record["event"] == "launch"} <= {
            *daemon.rules
        }


def test_well_formed_requests_start_nothing_unlisted_and_get_no_secret(daemon, links):
    link, mark = links().greet(), f"/tmp/broker-mark-{os.getpid()}"
    for request in [
        want("new", "/bin/touch", [mark]),
        want("echo", "/bin/touch", [mark]),
        want("echo", "/bin/cat", ["/etc/passwd"]),
        want("echo", "/bin/cat", ["-"], {"LD_PRELOAD": mark}),
        want("echo", "/bin/cat", ["-"], folder="/tmp"),
        want("../echo", "/bin/cat", ["-"]),
    ]:
        link.send(request)
        assert link.events_up_to(SETTLED) == [FAILED]
    link.send(STORE + text("echo") + pairs({}) + pairs({"-": "/etc/passwd"}), want("echo", "/bin/cat", ["-"]))
    assert STARTED not in link.events_up_to(FAILED)
    link.send(STRAY + text("../../policy.toml") + count(1) + text("x") + b"\0", DROP + text("leaky") + b"\1")
    link.send(STORE + text("leaky") + pairs({"TOKEN": "theirs"}) + pairs({}))
    link.send(want("leaky", "/bin/sh", daemon.rules["leaky"]["args"]))
    link.events_up_to(ENDED)

    assert b"using ***" in link.heard and SECRET.encode() not in link.heard
    assert SECRET in (daemon.broker.home / "state/secrets.json").read_text()
    assert not os.path.exists(mark)


@pytest.mark.parametrize(
    "junk",
    [
        framed(b"\x63"),
        framed(WANT + b"\xfd" + b"\xff" * 8),
        framed(UNRESPONSIVE + b"\2\xff\xfe"),
        framed(UNRESPONSIVE + text("echo") + count(1) + b"\0more"),
        framed(HELLO + b"\0"),
        b"\xff" * 5,
        random.Random(1).randbytes(300_000),
        None,
    ],
    ids=["kind", "length", "text", "trailing", "second-hello", "size", "noise", "descriptors"],
)
def test_a_malformed_message_ends_only_the_link(daemon, links, junk):
    link = links().greet()
    link.send(want("echo", "/bin/cat", ["-"]))
    link.events_up_to(SETTLED)
    cat = daemon.one("cat")
    with contextlib.suppress(ConnectionError):
        link.socket.sendall(junk) if junk else socket.send_fds(link.socket, [b"\0"], [2] * 200)
    link.wait_for_its_end()
    link = links()
    link.send(HELLO + b"\1" + text("https://backend.test") + text("") * 3)
    assert link.events_up_to(READY) == [RESUMED] and running(cat)


def test_a_flood_is_slowed_and_costs_bounded_memory(daemon, links):
    link = links().greet()
    link.socket.settimeout(1)
    flood = b"".join(framed(CONNECTION + b"\2\1" + text(f"{n} " * 100)) for n in range(1000))
    with pytest.raises(TimeoutError):
        for _ in range(1000):
            link.socket.sendall(flood)
    assert daemon.process.memory_info().rss < 30 << 20


def test_a_tunneld_that_asks_without_reading_is_cut_off(daemon, links):
    link = links().greet()
    with contextlib.suppress(ConnectionError):
        link.send(*(want(f"s{n}", "x", []) for n in range(5000)))
    wait_for(lambda: "it stopped reading" in daemon.log(), 60)
    links().greet()
    assert len(daemon.state()["servers"]) <= 256


def test_however_many_instances_are_asked_for_a_rule_gets_16_and_the_device_256(daemon, links):
    names = [f"cat-{number}" for number in range(17)]
    for name in names:
        daemon.allow(name, "/bin/cat", "-")
    daemon.allow("shared", "/bin/cat", "-", instances="shared")
    link = links().greet()
    for name in ["shared", *names]:
        link.send(WANT_ON_DEMAND + want(name, "/bin/cat", ["-"])[1:])
        while link.event() != OFFERED:
            pass

    def granted(name, asked):
        link.send(*[START_INSTANCE + text(name) + count(number) + b"\0\0" for number in range(asked)])
        answers = []
        while len(answers) < asked:
            link.heard = b""
            if link.event() == INSTANCE:
                answers.append(link.heard[len(text(name)) + 1])
        return answers.count(INSTANCE_STARTED)

    assert [granted("shared", 3), granted("unlisted", 1), granted("echo", 1)] == [1, 0, 0]
    assert [granted(name, 20) for name in names] == [16] * 15 + [15, 0]


def test_a_colleague_needs_a_shareable_rule_a_plain_id_and_room_for_a_home(daemon, links):
    daemon.allow("private", "/bin/cat", "-")
    daemon.allow("team", "/bin/cat", "-", shareable=True)
    link = links().greet()
    for name in ["private", "team"]:
        link.send(WANT_ON_DEMAND + want(name, "/bin/cat", ["-"])[1:])
        while link.event() != OFFERED:
            pass

    def granted(name, *colleagues):
        link.send(*[START_INSTANCE + text(name) + count(1) + b"\0\1" + text(id) for id in colleagues])
        answers = []
        while len(answers) < len(colleagues):
            link.heard = b""
            if link.event() == INSTANCE:
                answers.append(link.heard[len(text(name)) + 1])
        return answers.count(INSTANCE_STARTED)

    ids = [f"{number:016x}" for number in range(135)]
    assert granted("private", ids[0]) == 0
    assert granted("team", "", "../../../private", "A" * 16, "a" * 15, "a" * 17, "a" * 15 + "\0") == 0
    assert granted("team", ids[0]) == 1
    [first] = (daemon.broker.home / "state/homes").glob("*/")
    assert first.name == f"team@{ids[0]}"
    for id in ids[1:126]:
        first.with_name(f"team@{id}").mkdir()
    assert granted("team", *ids[126:]) == 2
    assert granted("team", ids[1]) == 1
    assert len(list(first.parent.glob("*/"))) == 128
