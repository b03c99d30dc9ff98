"""A million calls through the gateway and a device, after which each holds no more than it did early on."""

import time
from typing import NamedTuple

import pytest

from harness.client import Legacy, Modern
from harness.files import contents
from harness.load import drive, staged_echo_server
from harness.stack import Gateway
from harness.world import World

CALLS = 1_000_000
MIB = 1 << 20
# How long one session makes calls, on 32 connections.
SESSION_SECONDS = 2


class Holdings(NamedTuple):
    """Memory and descriptors are by the name of the process. Memory and disks are in bytes."""

    memory: dict
    descriptors: dict
    device_disk: int
    gateway_disk: int


def disk(folder):
    return sum(map(len, contents(folder).values()))


def holdings(world, processes):
    # The audit trail is written in batches, and the last connections take a moment to close.
    time.sleep(1)
    return Holdings(
        {name: process.memory_info().rss for name, process in processes.items()},
        {name: process.num_fds() for name, process in processes.items()},
        disk(world.broker.home),
        disk(world.gateway.data),
    )


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_million_calls_are_each_answered_and_leak_nothing(broker):
    world = World(broker, Gateway(broker, "--auto-approve"))
    echo = broker.enter_context(staged_echo_server())
    world.device.add("echo", "node", echo, read=[echo])
    spawner = world.ready("echo").device.process
    processes = {"gateway": world.gateway.process, "spawner": spawner}
    processes |= {child.name().removeprefix("broker-"): child for child in spawner.children()}

    titles = " | ".join(f"{name}, MiB / descriptors" for name in processes)
    print(f"\n| Calls | {titles} | Device's disk, KiB | Gateway's disk, MiB |")
    print("|--:" * (len(processes) + 3) + "|")
    calls, samples = 0, []
    for share in [0.1, 0.25, 0.5, 0.75, 1]:
        while calls < CALLS * share:
            for era in [Legacy, Modern]:
                # `drive` checks every reply.
                rate, _ = drive(world.client(era, "echo"), 32, SESSION_SECONDS)
                calls += round(rate * SESSION_SECONDS)
        samples.append(held := holdings(world, processes))
        cells = [f"{held.memory[name] / MIB:.1f} / {held.descriptors[name]}" for name in processes]
        cells += [f"{held.device_disk / 1024:.1f}", f"{held.gateway_disk / MIB:.1f}"]
        print(f"| {calls:,} | {' | '.join(cells)} |", flush=True)

    # A leak of five bytes for each call would exceed the bound on memory.
    first, last = samples[0], samples[-1]
    for name in processes:
        assert last.memory[name] - first.memory[name] < 4 * MIB, name
        # The gateway's pool of database connections grows and shrinks.
        assert last.descriptors[name] - first.descriptors[name] <= (8 if name == "gateway" else 0), name
    assert last.device_disk - first.device_disk < 4096
    # SQLite's write-ahead log alone may reach 4 MiB. An audit entry for each call would take over 60.
    assert last.gateway_disk - first.gateway_disk < 10 * MIB
