"""The network between a device and its gateway: a relay on loopback that can be made to misbehave."""

import contextlib
import socket
import threading
import time

from harness.client import Legacy
from harness.stack import Gateway
from harness.world import World

CHUNK = 16 << 10


class Wire:
    """`rate` is in bytes a second each way, or None. Bytes wait while `flowing` is clear."""

    def __init__(self, port, rate=None):
        self.port, self.rate, self.connections, self.opened = port, rate, [], 0
        self.lost, self.flowing = set(), threading.Event()
        self.flowing.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Ends every connection, and both ends are told."""
        for pair in list(self.connections):
            self._end(pair)

    def lose(self):
        """As on a change of network: what is sent on today's connections vanishes, and no end is told."""
        self.lost.update(self.connections)

    def _accept(self):
        while True:
            near = self.listener.accept()[0]
            try:
                pair = (near, socket.create_connection(("127.0.0.1", self.port)))
            except OSError:
                near.close()
                continue
            self.connections.append(pair)
            self.opened, self.opened_at = self.opened + 1, time.monotonic()
            for source, sink in [pair, pair[::-1]]:
                # Or megabytes would wait in the relay, where no real link has room for them.
                source.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 256 << 10)
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._carry, args=(pair, source, sink), daemon=True).start()

    def _carry(self, pair, source, sink):
        with contextlib.suppress(OSError):
            while chunk := source.recv(CHUNK):
                self.flowing.wait()
                if rate := self.rate:
                    time.sleep(len(chunk) / rate)
                if pair not in self.lost:
                    sink.sendall(chunk)
        if pair not in self.lost:
            self._end(pair)

    def _end(self, pair):
        with contextlib.suppress(ValueError):
            self.connections.remove(pair)
        for end in pair:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def served(broker, rate=None):
    """A world with a wire to its device, and a client of the puppet `s` there."""
    gateway = Gateway(broker, "--auto-approve")
    wire = Wire(gateway.port, rate)
    world = World(broker, gateway, wire.url)
    world.url = gateway.url
    world.puppet("s", "legacy")
    return world, wire, world.ready("s").client(Legacy, "s")
