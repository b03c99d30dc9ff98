"""A gateway and a device whose disks, clock and link can be tampered with, and clients that call them.

It mounts file systems, so it must run in a mount namespace of its own.
"""

import collections
import contextlib
import ctypes
import itertools
import os
import queue
import random
import shutil
import struct
import subprocess
import threading
import time
from pathlib import Path

import httpx
import psutil

from faults.wire import Wire
from harness import TOOLS, open_folder, wait_for
from harness.client import Legacy, Modern, value
from harness.cluster import Cluster
from harness.stack import Device, Gateway
from harness.world import PYTHON

HERE = Path(__file__).parent
# The last has a tool filter in its pipes.
SERVERS = ["a", "b", "c"]
CENSUS = {"broker": 1, "broker-spawner": 1, "broker-tunneld": 1, "broker-filter": 1}
CENSUS |= {"broker-scrubber": 1, "broker-keeper": 3, "broker-super": 3, "python": 3, "sleep": 3}
SERVICES = ["postgres", "nats-server", "nginx"]
UNAVAILABLE = -31001
PR_SET_CHILD_SUBREAPER, PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL = 36, 47, 4
MNT_DETACH = 2
libc = ctypes.CDLL(None)


class Rig:
    def __init__(self, broker, gateways=1):
        self.broker, self.scratch = broker, broker.enter_context(open_folder())
        self.disks = {"device": broker.home, "gateway": broker.top / "gateway"}
        for folder in self.disks.values():
            folder.mkdir(exist_ok=True)
            assert libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, b"size=32m,mode=755") == 0
            broker.callback(libc.umount2, bytes(folder), MNT_DETACH)
        # The right to mount is not for the programs under test.
        libc.prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
        # Whatever is orphaned stays among our descendants, where the census finds it.
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._preload_clock()

        self.ledger, script = self.scratch / "ledger", shutil.copy(HERE / "witness.py", self.scratch)
        self.ledger.touch()
        self.ledger.chmod(0o666)
        if gateways == 1:
            self.gateways = [Gateway(broker, "--auto-approve")]
            self.url = self.gateways[0].url
        else:
            self.cluster = Cluster(broker, gateways)
            self.gateways, self.url = self.cluster.replicas, self.cluster.nginx.url
        self.gateway = self.gateways[0]
        self.token = self.gateway.add_user("alice")
        # The device comes back on another replica each time.
        self.wire = Wire(*(gateway.port for gateway in self.gateways))
        self.device = Device(broker, self.gateway, "alice", url=self.wire.url)
        self.commands = {name: [name, PYTHON, "-IS", script, name, self.ledger] for name in SERVERS}
        for name in SERVERS:
            self.allow(name)
            self.gateway.request_server(self.device.key, *self.commands[name])
        self.gateway.ready(self.token, *SERVERS)

    def _preload_clock(self):
        folder = self.broker.program.parent
        self.clock, library, tunneld = folder / "offset", folder / "clock.so", folder / "broker-tunneld"
        self.clock.write_bytes(bytes(8))
        build = [
            "cc",
            "-shared",
            "-fPIC",
            f'-DOFFSET="{self.clock}"',
            "-o",
            library,
            HERE / "clock.c",
            "-ldl",
        ]
        subprocess.run(build, check=True)
        self.broker.env["LD_PRELOAD"] = str(library)
        # tunneld is started with a clean environment.
        (folder / "real").mkdir()
        real = tunneld.rename(folder / "real" / tunneld.name)
        tunneld.write_text(f'#!/bin/sh\nLD_PRELOAD={library} exec {real} "$@"\n')
        tunneld.chmod(0o755)

    def shift_clock(self, seconds):
        with self.clock.open("r+b") as file:
            file.write(struct.pack("q", seconds))

    def allow(self, name, **settings):
        self.device.allow(
            *self.commands[name], read=[self.scratch, TOOLS / "conda"], write=[self.ledger], **settings
        )
        if name == SERVERS[-1]:
            self.device.rules[name] += 'tools = { deny = ["other"] }\n'
            self.allow(SERVERS[0])

    @contextlib.contextmanager
    def full(self, disk):
        ballast = self.disks[disk] / "ballast"
        with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        assert shutil.disk_usage(ballast).free == 0
        yield
        ballast.unlink()

    def processes(self, name=None):
        """Our descendants. A zombie counts, unless it is an orphan that we have yet to reap."""
        found = []
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
                if process.status() == psutil.STATUS_ZOMBIE and process.ppid() == os.getpid():
                    os.waitpid(process.pid, os.WNOHANG)
                elif name in (None, process.name()):
                    found.append(process)
        return found

    def census(self):
        names = []
        for process in self.processes():
            # PostgreSQL's processes come and go with their connections.
            with contextlib.suppress(psutil.NoSuchProcess):
                names.append(process.name())
        return collections.Counter(name for name in names if name not in SERVICES)

    def server(self, name):
        """Its clients' process. After a change of its rule, another runs for a moment to be listed."""

        def only():
            with contextlib.suppress(psutil.NoSuchProcess):
                found = [it for it in self.processes("python") if it.cmdline()[-2:-1] == [name]]
                return len(found) == 1 and found[0]

        return wait_for(only)


class Load:
    """A client of each era for each server, each with a call in flight at nearly all times."""

    def __init__(self, rig, seed):
        self.rig, self.stopping, self.wrong = rig, False, []
        self.answered, self.failures = set(), collections.Counter()
        # When the last call that each client had answered began.
        self.served = dict.fromkeys(itertools.product(SERVERS, [Legacy, Modern]), 0)
        # Only a gateway's death may end a call without an answer.
        self.gateway_up_since = 0
        self.threads = [
            threading.Thread(target=self._run, args=(*key, random.Random(f"{seed} {n}")), daemon=True)
            for n, key in enumerate(self.served)
        ]
        for thread in self.threads:
            thread.start()

    def _run(self, server, era, chance):
        client = None
        for number in itertools.count():
            if self.stopping:
                return
            began, call = time.monotonic(), f"{server}-{era.__name__}-{number}"
            try:
                client = client or self._open(server, era)
                failure = self._call(client, server, call, chance) if client else "no session"
            except httpx.TransportError:
                failure = "broken"
            except queue.Empty:
                failure = self.wrong.append(f"{call} hung") or "hung"
            except Exception as error:
                failure = self.wrong.append(f"{call}: {error!r:.1000}") or "wrong"
            if failure == "broken" and began > self.gateway_up_since:
                self.wrong.append(f"{call} ended without an answer")
            if failure:
                self.failures[failure] += 1
                time.sleep(0.1)
            else:
                self.served[server, era] = began
                self.answered.add(call)

    def _open(self, server, era):
        client = era(f"{self.rig.url}/mcp/{server}", self.rig.token)
        return client if era is Modern or "Mcp-Session-Id" in client.headers else None

    def _call(self, client, server, call, chance):
        # Some are larger than a pipe, so that a death can fall in the middle of a line.
        size = 100_000 if chance.random() < 0.1 else 20
        arguments = {"call": call, "delay": chance.random() * 0.3, "pad": chance.randbytes(size).hex()}
        stream = client.start_call("echo", id=call, **arguments)
        # The gateway tells a client when its process is a new one.
        responses = [it for it in stream.rest() if it.get("params", {}).get("logger") != "broker"]
        if not responses:
            assert stream.status == 200, stream.status
            return "broken"
        [response] = responses
        assert response["id"] == call, response
        if error := response.get("error"):
            assert error["code"] == UNAVAILABLE, error
            return error["message"].splitlines()[0]
        assert value(response) == {**arguments, "server": server}, "another call's answer, or a damaged one"

    def wait_until_served(self):
        """Waits until every client has had a new call answered."""
        now = time.monotonic()
        wait_for(lambda: self.wrong or min(self.served.values()) > now, 90)
        assert not self.wrong, self.wrong

    def stop(self):
        self.stopping = True
        for thread in self.threads:
            thread.join()
        assert not self.wrong, self.wrong
