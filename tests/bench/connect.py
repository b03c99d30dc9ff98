"""Times `broker connect` against mcp-remote, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/connect.py [--rounds 5]

mcp-remote is installed in a temporary folder, and started by `node` directly, without npx. Each figure is
a median, with the two bridges' rounds interleaved. The server is on loopback and does next to nothing.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TESTS = Path(__file__).resolve().parents[1]
sys.path[0] = str(TESTS)
from harness.environment import built_programs  # noqa: E402
from harness.published import CUTOFF  # noqa: E402
from harness.tls import Authority  # noqa: E402

PEER_VERSION = "0.18.3"
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
# Each with its calls, how many are in flight, and the size of a result.
LOADS = {
    "Calls/s, one at a time": (2000, 1, 16),
    "Calls/s, 32 in flight": (6000, 32, 16),
    "Calls/s, 1 MiB results": (60, 1, 1 << 20),
}


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


@contextlib.contextmanager
def running(command, **options):
    process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 20, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def rate(bridge, calls, in_flight, size):
    params = {"name": "fill", "arguments": {"size": size}}
    requests = [line(id=id, method="tools/call", params=params) for id in range(calls)]
    started = time.perf_counter()
    os.write(bridge.stdin.fileno(), b"".join(requests[:in_flight]))
    for request in requests[in_flight:] + [b""] * in_flight:
        answer = bridge.stdout.readline()
        assert len(answer) > size and b'"result"' in answer[:80], answer[:300]
        if request:
            os.write(bridge.stdin.fileno(), request)
    return calls / (time.perf_counter() - started)


def memory(bridge, when):
    """Resident memory counts the program's code, which all instances share. Anonymous memory doesn't."""
    usage = bridge.memory_info()
    return {
        f"Resident memory {when}, MiB": usage.rss / 2**20,
        f"Anonymous memory {when}, MiB": (usage.rss - usage.shared) / 2**20,
    }


def measure(command, env):
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log, running(command, env=env, stderr=log) as bridge:
        os.write(bridge.stdin.fileno(), line(id="hello", method="initialize", params=GREETING))
        if b'"result"' not in (answer := bridge.stdout.readline()):
            log.seek(0)
            sys.exit(f"{command} answered {answer} and logged:\n{log.read()}")
        os.write(bridge.stdin.fileno(), line(method="notifications/initialized"))
        rate(bridge, 1, 1, 16)
        figures = {"Start to first result, ms": (time.perf_counter() - started) * 1000}
        figures |= memory(bridge, "then")
        # Gives Node's compiler time to warm up.
        rate(bridge, 2000, 8, 16)
        figures |= {name: rate(bridge, *load) for name, load in LOADS.items()}
        return figures | memory(bridge, "after the calls")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        install = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(
            [*install, f"--before={CUTOFF}", f"mcp-remote@{PEER_VERSION}"], check=True, stdout=sys.stderr
        )
        authority = Authority(Path(folder))
        env = {"PATH": os.environ["PATH"], "HOME": folder}
        bridges = [
            [built_programs("release") / "broker", "connect"],
            ["node", Path(folder, "node_modules/.bin/mcp-remote")],
        ]
        print(f"| Server | Measure | broker | mcp-remote {PEER_VERSION} | broker is better by |")
        print("|---|---|--:|--:|--:|")
        for scheme, form, tls in [("http", "json", []), ("https", "sse", [authority.issue()])]:
            trust = {"NODE_EXTRA_CA_CERTS": str(authority.file)} if tls else {}
            with running(["node", TESTS / "node/connect/bench-server.js", form, *tls]) as server:
                url = f"{scheme}://127.0.0.1:{int(server.stdout.readline())}/mcp"
                rounds = [[measure([*b, url], env | trust) for b in bridges] for _ in range(options.rounds)]
            for name in rounds[0][0]:
                ours, theirs = (statistics.median(both[side][name] for both in rounds) for side in (0, 1))
                ratio = ours / theirs if name in LOADS else theirs / ours
                print(f"| {scheme}, {form.upper()} | {name} | {ours:,.1f} | {theirs:,.1f} | {ratio:.1f}x |")


if __name__ == "__main__":
    main()
