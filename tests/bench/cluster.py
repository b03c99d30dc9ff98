"""Measures gateway replicas on PostgreSQL and NATS, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/cluster.py [--devices 5000]

Calls go to a real daemon and a trivial server, at the replica that holds the device and at another, straight
and through nginx. Each latency is the median of 15 interleaved rounds of a second.
The crowd is simulated: each device has a user of its own and one server with ten tools, and pings and
backs off as the daemon does. It counts as back once the gateway has listed its tools again.
"""

import argparse
import asyncio
import base64
import contextlib
import hashlib
import json
import multiprocessing
import random
import resource
import socket
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness import (  # noqa: E402
    Broker,
    program,  # noqa: E402
    staged_programs,  # noqa: E402
    wait_for,
)
from harness.client import Legacy, Modern  # noqa: E402
from harness.cluster import Cluster, Nginx  # noqa: E402
from harness.load import drive, staged_echo_server  # noqa: E402
from harness.stack import Device, bearer  # noqa: E402
from harness.world import World  # noqa: E402

SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "description": "Where it is"}}}
TOOLS = [{"name": f"tool{n}", "description": "Does a thing. " * 10, "inputSchema": SCHEMA} for n in range(10)]
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": TOOLS},
}


def row(name, figure):
    print(f"| {name} | {figure} |", flush=True)


def cpu(*processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def through_nats(nats):
    """The median seconds for two bytes to go to another process and back, with no gateway."""

    def subscribe(subject):
        link = socket.create_connection(("127.0.0.1", nats.port))
        link.recv(4096)
        link.sendall(b'CONNECT {"verbose":false,"user":"u","pass":"n@ts"}\r\nSUB %s 1\r\nPING\r\n' % subject)
        link.recv(4096)
        return link

    def echo(link):
        while link.recv(4096):
            link.sendall(b"PUB back 2\r\nhi\r\n")

    with subscribe(b"there") as far, subscribe(b"back") as near:
        (other := multiprocessing.get_context("fork").Process(target=echo, args=[far])).start()
        times = timeit.repeat(
            lambda: (near.sendall(b"PUB there 2\r\nhi\r\n"), near.recv(4096)), number=1, repeat=3000
        )
        other.kill()
        other.join()
    return statistics.median(times)


def calls(broker, cluster, echo, rounds=15):
    near, far = cluster.replicas
    token = near.add_user("alice")
    Device(broker, near, "alice").add("echo", "node", echo, read=[echo.parent])
    far.ready(token, "echo")
    fronts = [near, far, *(Nginx(broker, [replica] * 3) for replica in cluster.replicas)]
    clients = [Legacy(f"{front.url}/mcp/echo", token) for front in fronts]
    medians = [
        [*(drive(client, 1, 1)[1] for client in clients), through_nats(cluster.nats)] for _ in range(rounds)
    ]
    *times, bare = (statistics.median(times) * 1e6 for times in zip(*medians, strict=True))
    for way, (local, across) in [("Straight to a replica", times[:2]), ("Through nginx", times[2:])]:
        row(
            f"{way}: a local call, and one across replicas",
            f"{local:.0f} µs, {across:.0f} µs, {across / local:.2f}x",
        )
    row("There and back through NATS alone", f"{bare:.0f} µs")
    for name, client in zip(["on the device's replica", "across replicas"], clients[:2], strict=True):
        processes = [near.process, far.process], [cluster.nats.process]
        before = [cpu(*group) for group in processes]
        count = drive(client, 32, 5)[0] * 5
        gateways, nats = (
            (cpu(*group) - then) / count * 1e6 for group, then in zip(processes, before, strict=True)
        )
        row(
            f"Calls {name}",
            f"{count / 5:,.0f}/s, each with {gateways:.0f} µs of gateway and {nats:.0f} µs of NATS CPU",
        )


def reactions(broker, rounds=10):
    """How soon one replica acts on what happens elsewhere."""
    cluster = Cluster(broker, 2)
    near, far = cluster.replicas
    world, revocations, deaths = World(broker, near), [], []
    world.puppet("s", "legacy")
    for n in range(rounds):
        token = near.admin("token", "create", "--user", "alice", "--label", n)
        stream = Modern(f"{far.url}/mcp", token).listen()
        listed = json.loads(near.admin("token", "list", "--json"))
        time.sleep(random.random())
        started = time.monotonic()
        near.admin("token", "revoke", next(it["id"] for it in listed if it["label"] == str(n)))
        stream.rest()
        revocations.append(time.monotonic() - started)

        client = Modern(f"{far.url}/mcp/s", world.token)
        wait_for(lambda: "result" in client.call("echo"), 60)  # noqa: B023
        held = client.start_call("hold", progress=0, gate=str(n), steps=1)
        held.next()
        time.sleep(random.random())
        started = time.monotonic()
        near.kill()
        assert "outcome is unknown" in held.next()["error"]["message"]
        deaths.append(time.monotonic() - started)
        near.start()
    row(f"From `token revoke` to the end of a stream, longest of {rounds}", f"{max(revocations):.2f} s")
    row(f"From a replica's death to its call's error, longest of {rounds}", f"{max(deaths):.2f} s")


def enrol(postgres, count):
    """Writes the rows that `user add`, `token create` and a request for a server would."""
    statements = []
    for n in range(count):
        hashed = base64.urlsafe_b64encode(hashlib.sha256(f"key{n}".encode()).digest()).decode().rstrip("=")
        statements += [
            f"INSERT INTO users (id, name, admin, created_at) VALUES ('u{n}', 'user{n}', 0, 0)",
            f"INSERT INTO devices (user_id, id, created_at) VALUES ('u{n}', 'd', 0)",
            "INSERT INTO tokens (id, hash, user_id, device_id, label, created_at)"
            f" VALUES ('t{n}', '{hashed}', 'u{n}', 'd', '', 0)",
            "INSERT INTO servers"
            " (id, user_id, device_id, name, slug, command, args, approved, enabled, created_at)"
            f" VALUES ({n}, 'u{n}', 'd', 's', 's', 'program', '[]', 1, 1, 0)",
        ]
    psql = [program("psql"), "-q1", "-vON_ERROR_STOP=1", "-f-", postgres.url]
    subprocess.run(psql, input=";\n".join([*statements, "ANALYZE;"]), text=True, check=True)


async def device(port, number, served, patience):
    url, headers = (
        f"ws://127.0.0.1:{port}/api/v1/stdio-tunnel/ws",
        {**bearer(f"key{number}"), "X-Edison-Device-Id": "d"},
    )
    hello = {"type": "client_hello", "protocol_version": 2, "device_id": "d", "currently_running": []}

    async def ping(link):
        with contextlib.suppress(WebSocketException):
            while True:
                await asyncio.sleep(15)
                await link.send('{"type":"ping"}')

    while True:
        await asyncio.sleep(patience * random.uniform(0.75, 1.25))
        patience = min(max(1, patience * 2), 30)
        with contextlib.suppress(OSError, WebSocketException):
            async with connect(
                url,
                additional_headers=headers,
                proxy=None,
                compression=None,
                ping_interval=None,
                open_timeout=25,
            ) as link:
                await link.send(json.dumps(hello))
                await link.recv()
                if not hello["currently_running"]:
                    await link.send('{"type":"server_spawn_result","server_id":"s","ok":true}')
                hello["currently_running"], patience, listings = ["s"], 1, len(hello["currently_running"]) + 1
                pinging = asyncio.create_task(ping(link))
                async for text in link:
                    if "id" in (request := json.loads(text).get("frame", {})):
                        reply = {
                            "jsonrpc": "2.0",
                            "id": request["id"],
                            "result": RESULTS.get(request["method"], {}),
                        }
                        await link.send(json.dumps({"type": "mcp_frame", "server_id": "s", "frame": reply}))
                        # A server that was running is listed twice: first to see that it is still open.
                        listings -= request["method"] == "tools/list"
                        served.add(number) if listings == 0 else None
                pinging.cancel()


async def crowd(cluster, count):
    replica, served = cluster.replicas[1], set()

    async def all_served():
        async with asyncio.timeout(300):
            while len(served) < count:
                await asyncio.sleep(0.05)
        served.clear()

    await asyncio.to_thread(replica.kill)
    await asyncio.to_thread(replica.start)
    empty = replica.process.memory_info().rss
    devices = [asyncio.create_task(device(replica.port, n, served, n / 500)) for n in range(count)]
    await all_served()
    before = cpu(replica.process)
    await asyncio.sleep(15)
    row(
        f"Memory for each of {count:,} devices",
        f"{(replica.process.memory_info().rss - empty) / count / 1024:.1f} KiB",
    )
    row("CPU for each idle device", f"{(cpu(replica.process) - before) / 15 / count * 1e6:.1f} µs a second")
    for name, stop in [
        ("a graceful restart", replica.process.terminate),
        ("a crash", lambda: replica.process.kill()),
    ]:
        started = time.monotonic()
        stop()
        await asyncio.to_thread(replica.process.wait)
        await asyncio.to_thread(replica.start)
        await all_served()
        row(f"All back after {name}", f"{time.monotonic() - started:.1f} s")
        await asyncio.sleep(2)
    row("Gateway CPU for each device that connects", f"{cpu(replica.process) / count * 1e6:.0f} µs")
    row(
        "Memory for each after they all came at once",
        f"{(replica.process.memory_info().rss - empty) / count / 1024:.1f} KiB",
    )
    replica.kill()
    for task in devices:
        task.cancel()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=5000)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| Replicas | |\n|---|--:|")
    with staged_programs("release") as binaries, staged_echo_server() as echo:
        with Broker(binaries) as broker:
            cluster = Cluster(broker, 2)
            calls(broker, cluster, echo)
            if options.devices:
                enrol(cluster.postgres, options.devices)
                asyncio.run(crowd(cluster, options.devices))
        with Broker(binaries) as broker:
            reactions(broker)


if __name__ == "__main__":
    main()
