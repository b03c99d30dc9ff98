"""Makes a million calls through the gateway and a device, and prints Markdown on what each then holds.

Usage: . tests/tools.sh && python tests/bench/soak.py target/release [--calls 1000000]

Clients of both eras take turns on 32 connections, each time in a new session, and every reply is checked.
"""

import argparse
import os
import sys
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness import Broker  # noqa: E402
from harness.client import Legacy, Modern  # noqa: E402
from harness.load import drive, staged  # noqa: E402
from harness.stack import Gateway  # noqa: E402
from harness.world import World  # noqa: E402

SECONDS = 2


def disk(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main(options):
    with staged(options.binaries) as (programs, echo), Broker(programs) as broker:
        world = World(broker, Gateway(broker, "--auto-approve"))
        world.device.add("echo", "node", echo, read=[echo])
        world.ready("echo")
        spawner = world.device.process
        parts = {"gateway": world.gateway.process, "spawner": spawner}
        parts |= {child.name().removeprefix("broker-"): child for child in spawner.children()}
        titles = " | ".join(f"{name}, MiB / descriptors" for name in parts)
        print(f"| Calls | {titles} | Device's disk, KiB | Gateway's disk, MiB |")
        print("|--:" * (len(parts) + 3) + "|")
        calls = 0
        for share in [0.1, 0.25, 0.5, 0.75, 1]:
            while calls < options.calls * share:
                for era in [Legacy, Modern]:
                    calls += round(drive(world.client(era, "echo"), 32, SECONDS)[0] * SECONDS)
            # The audit trail is written in batches.
            time.sleep(1)
            held = [f"{part.memory_info().rss / 2**20:.1f} / {part.num_fds()}" for part in parts.values()]
            disks = f"{disk(broker.home) / 2**10:.1f} | {disk(world.gateway.data) / 2**20:.1f}"
            print(f"| {calls:,} | {' | '.join(held)} | {disks} |", flush=True)
        print(f"\nLoad average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries")
    parser.add_argument("--calls", type=int, default=1_000_000)
    main(parser.parse_args())
