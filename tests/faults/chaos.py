"""Injects seeded faults under load, checks every call and process, and prints Markdown.

Usage: . tests/tools.sh && python tests/faults/chaos.py [--faults 1000] [--seed 1] [--gateways 3]

Each round has every kind of fault once, in an order that the seed gives. A fault's time runs until
every client has had a new call answered. We restart the spawner and the gateway, as a service manager would.
"""

import argparse
import collections
import contextlib
import math
import os
import random
import statistics
import sys
import time
from pathlib import Path

import psutil

sys.path[0] = str(Path(__file__).resolve().parents[1])
from faults.rig import CENSUS, SERVERS, Load, Rig  # noqa: E402
from harness import (  # noqa: E402
    IS_ROOT,
    Broker,
    running,
    staged_programs,  # noqa: E402
    wait_for,
)
from harness.backend import all_end  # noqa: E402

# No call may fail through one of these.
LINK_FAULTS = ["cut_link", "drop_link", "flap_link", "lose_link", "stall_link", "slow_link", "jump_clock"]
FAULTS = [
    *["kill_server", "kill_keeper", "kill_filter", "kill_tunneld", "kill_spawner"],
    *LINK_FAULTS,
    *["kill_gateway", "change_rule", "remove_rule", "break_policy", "fill_device_disk", "fill_gateway_disk"],
]
# The loss of a replica or its services is in tests/cluster.
CLUSTER_FAULTS = [*LINK_FAULTS, "kill_server", "kill_tunneld"]


class Chaos:
    """Each fault sets `struck` to the time from which service should be coming back."""

    def __init__(self, rig, seed):
        self.rig, self.chance, self.load = rig, random.Random(seed), Load(rig, seed)
        self.early_deaths, self.writers_killed = collections.Counter(), 0

    def kill(self, victim, part, doomed=(), steady=5.5):
        """Restarts back off in a crash loop, by design, so no part dies young three times running."""
        age = time.time() - victim.create_time()
        self.early_deaths[part] = self.early_deaths[part] + 1 if age < steady + 1 else 0
        if self.early_deaths[part] > 2:
            time.sleep(steady + 1 - age)
            self.early_deaths[part] = 0
        victim.kill()
        self.struck = time.monotonic()
        all_end([victim, *doomed])

    def let_link_settle(self):
        """A connection that ends within a second counts as a failure to connect, and backs off too."""
        time.sleep(max(0, self.rig.wire.opened_at + 1.5 - time.monotonic()))

    def kill_server(self):
        server = self.rig.server(name := self.chance.choice(SERVERS))
        self.kill(server, name, server.children())

    def kill_keeper(self):
        keeper = self.rig.server(name := self.chance.choice(SERVERS)).parent()
        self.kill(keeper, name, keeper.children(recursive=True))

    def kill_filter(self):
        self.writers_killed += 1
        self.kill(*self.rig.processes("broker-filter"), SERVERS[-1], [self.rig.server(SERVERS[-1])])

    def kill_tunneld(self):
        self.writers_killed += 1
        self.kill(*self.rig.processes("broker-tunneld"), "tunneld", steady=2.5)

    def kill_spawner(self):
        spawner = self.rig.device.process
        family = spawner.children(recursive=True)
        self.writers_killed += 1
        spawner.kill()
        self.struck = time.monotonic()
        spawner.wait()
        self.rig.device.start()
        self.early_deaths.clear()
        all_end(family)

    def kill_gateway(self):
        self.let_link_settle()
        self.load.gateway_up_since, self.struck = math.inf, time.monotonic()
        self.rig.gateway.kill()
        self.rig.gateway.start()
        self.load.gateway_up_since = time.monotonic()

    def cut_link(self):
        self.let_link_settle()
        self.rig.wire.cut()
        self.struck = time.monotonic()

    def drop_link(self):
        with self.rig.wire.down():
            time.sleep(self.chance.uniform(0.5, 3))
        self.struck = time.monotonic()

    def flap_link(self):
        """Cuts that fall in the hello, or in the replay that follows it."""
        for _ in range(4):
            self.rig.wire.cut()
            time.sleep(self.chance.choice([0.003, 0.02, 0.2]))
        self.struck = time.monotonic()

    def lose_link(self):
        self.rig.wire.lose()
        self.struck = time.monotonic()

    def stall_link(self):
        self.rig.wire.flowing.clear()
        self.linger()
        self.rig.wire.flowing.set()

    def slow_link(self):
        self.rig.wire.rate = self.chance.choice([30_000, 250_000])
        self.linger()
        self.rig.wire.rate = None

    def linger(self):
        time.sleep(self.chance.uniform(0.2, 1))
        self.struck = time.monotonic()

    def jump_clock(self):
        self.rig.shift_clock(self.chance.randint(-12 * 3600, 12 * 3600))
        self.struck = time.monotonic()

    def change_rule(self):
        server = self.rig.server(name := self.chance.choice(SERVERS[1:]))
        self.writers_killed += 1
        self.rig.allow(name, network=self.rig.device.rules[name].count("network = false") > 0)
        self.struck = time.monotonic()
        all_end([server])

    def remove_rule(self):
        server, rules = self.rig.server(name := self.chance.choice(SERVERS[1:])), self.rig.device.rules
        self.writers_killed += 1
        rule = rules.pop(name)
        self.rig.allow(SERVERS[0])
        all_end([server])
        rules[name] = rule
        self.rig.allow(SERVERS[0])
        self.struck = time.monotonic()

    def break_policy(self):
        servers = [self.rig.server(name) for name in SERVERS]
        with (self.rig.broker.home / "policy.toml").open("a") as policy:
            policy.write("[servers.half")
        self.linger()
        assert all(map(running, servers)), "a mistake in the policy stopped a server"
        self.rig.allow(SERVERS[0])

    def fill_device_disk(self):
        """Service must return from other faults while the disk is still full."""
        with self.rig.full("device"):
            for fault in [self.kill_spawner, self.chance.choice([self.kill_server, self.kill_tunneld])]:
                fault()
                self.load.wait_until_served()

    def fill_gateway_disk(self):
        """Calls go on. A link is resumed without a write to the database."""
        with self.rig.full("gateway"):
            self.linger()
            self.load.wait_until_served()
            self.cut_link()
            self.linger()

    def deal(self, count):
        kinds = FAULTS if len(self.rig.gateways) == 1 else CLUSTER_FAULTS
        count, deck = count or len(kinds), []
        while len(deck) < count:
            deck += self.chance.sample(kinds, len(kinds))
        return deck[:count]

    def run(self, count):
        times = collections.defaultdict(list)
        self.load.wait_until_served()
        for number, fault in enumerate(self.deal(count)):
            print(number, fault, end=" ", file=sys.stderr, flush=True)
            failed_before = self.load.failures.copy()
            getattr(self, fault)()
            self.load.wait_until_served()
            failed = self.load.failures - failed_before
            assert not (failed and fault in LINK_FAULTS), f"calls failed through {fault}: {failed}"
            times[fault].append(time.monotonic() - self.struck)
            print(f"{times[fault][-1]:.2f} s, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
            wait_for(lambda: self.rig.census() == CENSUS | {"broker": len(self.rig.gateways)})
        self.load.stop()
        return times

    def audit(self):
        """Compares what the servers ran with what the clients were told. Returns the calls run."""
        answered = set(self.load.answered)
        notes = [line.split() for line in self.rig.ledger.read_text().splitlines()]
        kinds = self.noted = collections.Counter(note[1] for note in notes)
        # A handshake is made again if the link broke before the gateway had stored it.
        assert kinds["initialized-twice"] <= self.rig.wire.opened * len(SERVERS)
        ran = collections.Counter(note[2] for note in notes if note[1] in ("ran", "uninitialized"))
        assert not [call for call, times in ran.items() if times > 1], "a call ran twice"
        assert all(call.startswith(server) for server, _, *calls in notes for call in calls), "wrong server"
        assert answered <= ran.keys()
        # A writer that is stopped may leave half a line, which is ended so that it joins no other.
        assert kinds["torn"] <= self.writers_killed * len(SERVERS)
        for log in [*(gateway.log for gateway in self.rig.gateways), self.rig.device.log]:
            assert "panicked" not in log.read_text(), log.read_text()
        return len(ran)


def main(options):
    with staged_programs("release") as programs, Broker(programs) as broker:
        chaos = Chaos(rig := Rig(broker, options.gateways), options.seed)
        try:
            times = chaos.run(options.faults)
            ran = chaos.audit()
            rig.device.stop()
            for gateway in rig.gateways:
                gateway.kill()
            assert rig.census() == {}
        except BaseException:
            print("", rig.census(), sep="\n", file=sys.stderr)
            if rig.gateway.process.poll() is None:
                print(rig.gateway.servers(rig.token), file=sys.stderr)
            raise
        finally:
            for process in rig.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            print(*chaos.load.failures.most_common(), sep="\n", file=sys.stderr)
    print("| Fault | Times | Median, s | Longest, s |\n|---|--:|--:|--:|")
    for fault, seconds in sorted(times.items()):
        print(f"| {fault} | {len(seconds)} | {statistics.median(seconds):.1f} | {max(seconds):.1f} |")
    print(
        f"\n{ran} calls ran, {len(chaos.load.answered)} were answered, {chaos.load.failures.total()} failed."
    )
    print(f"{chaos.noted['initialized-twice']} handshakes were made twice.")
    assert not chaos.noted["uninitialized"], f"{chaos.noted['uninitialized']} calls came before a handshake"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, help="by default, one round")
    parser.add_argument("--gateways", type=int, choices=[1, 3], default=1)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.unshared:
        user = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
        os.execvp("unshare", ["unshare", *user, "--mount", sys.executable, *sys.argv, "--unshared"])
    main(options)
