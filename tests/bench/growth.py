"""Measures broker at a usual size and at ten times that, and prints Markdown. Linear growth is at most 10x.

Usage: . tests/tools.sh && python tests/bench/growth.py [--only servers]

Each size gets a new gateway and device. Time is the processor time of broker's own processes, which other
load disturbs less than the clock. Memory is the sum of their peaks, over what it was before.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from time import sleep

sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness import (  # noqa: E402
    Broker,
    staged_programs,  # noqa: E402
    wait_for,
)
from harness.client import Legacy  # noqa: E402
from harness.processes import cpu_seconds, peak_memory  # noqa: E402
from harness.stack import Gateway  # noqa: E402
from harness.world import World  # noqa: E402

# A server that costs next to nothing, so that hundreds fit: one result does for every request.
RESULT = (
    '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"},'
)
RESULT += '"tools":[{"name":"t","inputSchema":{"type":"object"}}]}'
TINY = ["sed", "-unE", rf's/.*"id":("[^"]*"|[0-9]+).*/{{"jsonrpc":"2.0","id":\1,"result":{RESULT}}}/p']


def used(world):
    """Seconds of processor time by kind of process, and bytes of memory."""
    spawner, seconds, memory = world.device.process, Counter(), 0
    for process in [world.gateway.process, spawner, *spawner.children()]:
        kind = "gateway" if process is world.gateway.process else process.name().removeprefix("broker-")
        seconds[kind] += cpu_seconds(process)
        memory += peak_memory(process)
    return seconds, memory


def frames(world, megabytes):
    client, text = world.client(Legacy, "s"), "x" * megabytes * 1_000_000
    for _ in range(5):
        assert text in client.call("echo", text=text)["result"]["content"][0]["text"]


def servers(world, count):
    for number in range(count):
        world.device.add(f"s{number}", *TINY)
    states = lambda: [server["state"] for server in world.gateway.servers(world.token).values()]  # noqa: E731
    wait_for(lambda: sleep(1) or states().count("ready") == count + 1, 300)
    assert len(world.client(Legacy).names()) > count


def clients(world, count):
    sessions = [world.client(Legacy, "s") for _ in range(count)]
    streams = [session.listen() for session in sessions]
    for session in sessions:
        assert "result" in session.call("echo")
    for stream in streams:
        stream.hang_up()


CASES = {
    "Five calls, MB each way": (frames, 4),
    "Servers added, started and listed": (servers, 20),
    "Clients, each with a stream and a call": (clients, 80),
}


def measure(programs, case, size):
    with Broker(programs) as broker:
        world = World(broker, Gateway(broker, "--auto-approve"))
        world.puppet("s", "legacy")
        world.ready("s").client(Legacy, "s").call("echo")
        before = used(world)
        case(world, size)
        return [after - earlier for after, earlier in zip(used(world), before, strict=True)]


def typical(programs, case, usual, rounds=5):
    """For the usual size and for ten times that, the round of median time. The two take turns."""
    runs = [[measure(programs, case, size) for size in [usual, 10 * usual]] for _ in range(rounds)]
    return [
        sorted(of_size, key=lambda run: run[0].total())[rounds // 2] for of_size in zip(*runs, strict=True)
    ]


def compared(time, time10):
    return f"{time * 1e3:.0f}, {time10 * 1e3:.0f} | {time10 / time:.1f}"


def main(only, size):
    print("| Case | Sizes | Time, ms | Ratio | Memory, MiB | Ratio |\n|---|--:|--:|--:|--:|--:|")
    with staged_programs("release") as programs:
        for name, (case, usual) in CASES.items():
            if only not in (None, case.__name__):
                continue
            usual = size or usual
            (time, memory), (time10, memory10) = typical(programs, case, usual)
            times = compared(time.total(), time10.total())
            memories = f"{memory / 2**20:.1f}, {memory10 / 2**20:.1f} | {memory10 / memory:.1f}"
            if memory < 2**20:
                memories = f"under 1, {memory10 / 2**20:.1f} |"
            print(f"| {name} | {usual}, {10 * usual} | {times} | {memories} |", flush=True)
            if only:
                for kind in sorted(time):
                    print(f"| of which {kind} | | {compared(time[kind], time10[kind])} | | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[case.__name__ for case, _ in CASES.values()])
    parser.add_argument("--size", type=int, help="in place of the usual one")
    main(**vars(parser.parse_args()))
