"""The network between a device and its gateway: a relay on loopback that can be made to misbehave."""

import contextlib
import itertools
import queue
import socket
import threading
import time

from harness.client import Legacy
from harness.stack import Gateway
from harness.world import World

CHUNK = 16 << 10


class Wire:
    """`rate` is in bytes a second each way, or None. Bytes wait while `flowing` is clear.

    Each new connection goes to the next of `ports`. `delay` is half the round trip, in seconds.
    """

    def __init__(self, *ports, rate=None, delay=0):
        self.ports, self.rate, self.connections, self.opened = itertools.cycle(ports), rate, [], 0
        self.delay, self.is_down, self.carried = delay, False, 0
        self.lost, self.flowing = set(), threading.Event()
        self.flowing.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Ends every connection, and both ends are told."""
        for pair in list(self.connections):
            self._end(pair)

    @contextlib.contextmanager
    def down(self):
        """Cuts the link, and refuses connections meanwhile."""
        self.is_down = True
        self.cut()
        yield
        self.is_down = False

    def lose(self):
        """As on a change of network: what is sent on today's connections vanishes, and no end is told."""
        self.lost.update(self.connections)

    def _accept(self):
        while True:
            near = self.listener.accept()[0]
            if self.is_down:
                near.close()
                continue
            try:
                pair = (near, socket.create_connection(("127.0.0.1", next(self.ports))))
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
        """The rate holds the sender back. The delay doesn't, as bytes are then on the cable."""
        cable, free_at = queue.Queue(16 if not self.delay else 0), 0
        threading.Thread(target=self._deliver, args=(pair, cable, sink), daemon=True).start()
        with contextlib.suppress(OSError):
            while chunk := source.recv(CHUNK):
                self.flowing.wait()
                if rate := self.rate:
                    # A sleep that lasted a little too long is made up for with the next chunk.
                    free_at = max(free_at, time.monotonic() - 0.002) + len(chunk) / rate
                    time.sleep(max(0, free_at - time.monotonic()))
                self.carried += len(chunk)
                cable.put((time.monotonic() + self.delay, chunk))
        cable.put(None)

    def _deliver(self, pair, cable, sink):
        for due, chunk in iter(cable.get, None):
            time.sleep(max(0, due - time.monotonic()))
            if pair not in self.lost:
                with contextlib.suppress(OSError):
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
    wire = Wire(gateway.port, rate=rate)
    world = World(broker, gateway, wire.url)
    world.url = gateway.url
    world.puppet("s", "legacy")
    return world, wire, world.ready("s").client(Legacy, "s")
