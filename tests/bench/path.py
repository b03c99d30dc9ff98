"""Times the whole path of `broker up` against supergateway and mcp-proxy, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/path.py [--rounds 3]

The peers are installed in a temporary folder and held to loopback. All three serve the same trivial
server to a 2025-11-25 session, and only replies that are its result count. Each figure is a median, with
the rounds interleaved. Memory is the proportional set size of every process but the server, before any load.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness import (  # noqa: E402
    REPO,
    Broker,
    open_folder,
    staged_programs,  # noqa: E402
    wait_for,
)
from harness.client import Legacy, Modern  # noqa: E402
from harness.cluster import listening  # noqa: E402
from harness.load import drive, staged_echo_server  # noqa: E402
from harness.published import PINNING  # noqa: E402
from harness.stack import web  # noqa: E402

PEERS = {"supergateway": "4.0.0", "mcp-proxy": "0.13.0"}
# Each with whether more is better, and how to measure it on a client.
FIGURES = {
    "Calls/s, 32 connections": (True, lambda client: drive(client, 32, 4)[0]),
    "One call, ms": (False, lambda client: drive(client, 1, 2)[1] * 1e3),
    "A 20 MB reply, ms": (False, lambda client: timed(client, "tools/call", 20_000_000) * 1e3),
}


def timed(client, method, size):
    """Seconds until the whole of a large result is here: a filled echo, or the list of tools."""
    params = {"name": "echo", "arguments": {"text": "", "fill": size}} if method == "tools/call" else {}
    message = {"jsonrpc": "2.0", "id": next(client.ids), "method": method, "params": params}
    started = time.perf_counter()
    with web.stream("POST", client.url, headers=client.headers, json=message) as reply:
        chunks = list(reply.iter_raw())
    seconds, body = time.perf_counter() - started, b"".join(chunks)
    assert len(body) > size and b'"result"' in body[:300], body[:300]
    return seconds


def start_broker(broker, echo, *args):
    command = ["up", "--json", "--listen", "127.0.0.1:0", "--name", "echo", "--", "node", echo, *args]
    process = broker.start(*command, stdout=subprocess.PIPE)
    ready = json.loads(process.stdout.readline())
    return process, ready["url"], ready["token"]


def start_peers(broker, folder, echo):
    pinned = {"env": os.environ | PINNING, "check": True}
    npm = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder]
    subprocess.run([*npm, f"supergateway@{PEERS['supergateway']}"], **pinned)
    subprocess.run(["uv", "venv", "-q", folder / "venv"], check=True)
    subprocess.run(
        ["uv", "pip", "install", "-q", "-p", folder / "venv", f"mcp-proxy=={PEERS['mcp-proxy']}"], **pinned
    )
    node = [
        "node",
        "--import",
        REPO / "tests/node/connect/loopback.js",
        folder / "node_modules/.bin/supergateway",
    ]
    commands = {
        "supergateway": [*node, "--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"],
        "mcp-proxy": [folder / "venv/bin/mcp-proxy", "--host", "127.0.0.1", "--log-level", "ERROR"],
    }
    servers = {"supergateway": ["--stdio", f"exec node {echo}"], "mcp-proxy": ["node", echo]}
    for name, command in commands.items():
        port = broker.reserve_port()
        process = broker.launch([*command, "--port", port, *servers[name]])
        wait_for(lambda: listening(port), 60)  # noqa: B023
        yield name, (process, Legacy(f"http://127.0.0.1:{port}/mcp", "none"))


def mebibytes(process, echo):
    family = [process, *process.children(recursive=True)]
    ours = [member for member in family if member.cmdline()[1:2] != [str(echo)]]
    return sum(psutil.Process(member.pid).memory_full_info().pss for member in ours) / (1 << 20)


def shown(figure):
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def row(name, more_is_better, ours, *peers):
    ratio = ours / max(peers) if more_is_better else min(peers) / ours
    figures = map(shown, [ours, *peers])
    print(f"| {name} | {' | '.join(figures)} | {ratio:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    def alone(name, measure):
        print(f"| {name} | {shown(statistics.median(measure() for _ in range(options.rounds)))} |")

    with staged_programs("release") as binaries, staged_echo_server() as echo, open_folder() as folder:
        with Broker(binaries) as broker:
            process, url, token = start_broker(broker, echo)
            bridges = {
                "broker": (process, Legacy(f"{url}/echo", token)),
                **dict(start_peers(broker, folder, echo)),
            }
            peers = " | ".join(f"{name} {version}" for name, version in PEERS.items())
            print(f"| Whole path | broker | {peers} | Against the better |\n|---|--:|--:|--:|--:|")
            memory = [mebibytes(process, echo) for process, _ in bridges.values()]
            for name, (more_is_better, measure) in FIGURES.items():
                rounds = [[measure(client) for _, client in bridges.values()] for _ in range(options.rounds)]
                row(name, more_is_better, *map(statistics.median, zip(*rounds, strict=True)))
            row("Idle memory, MiB", False, *memory)

            print("\n| broker alone | |\n|---|--:|")
            modern, merged = Modern(f"{url}/echo", token), Legacy(url, token)
            alone("Calls/s, a 2026-07-28 client", lambda: drive(modern, 32, 3)[0])
            alone("Calls/s, on the merged endpoint", lambda: drive(merged, 32, 3, tool="echo_echo")[0])
            alone("Calls/s, 320 connections", lambda: drive(modern, 320, 3)[0])
            alone("A 2 MB reply, ms", lambda: timed(bridges["broker"][1], "tools/call", 2_000_000) * 1e3)
        with Broker(binaries) as broker:
            many = Legacy(*start_broker(broker, echo, 5000)[1:])
            assert len(many.names()) == 5000
            alone("A merged list of 5,000 tools, ms", lambda: timed(many, "tools/list", 500_000) * 1e3)


if __name__ == "__main__":
    main()
