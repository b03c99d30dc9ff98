"""Times calls over a slow link with a round trip of 50 ms, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/link.py [--peer NAME=PROGRAM] [--rounds 3]

A relay on loopback delays and paces the bytes between the daemon and broker's gateway. A peer is another
daemon, started as `PROGRAM run --backend URL --api-key K --device-id D`, behind the same relay and gateway.

The transfer that a small call waits behind is base64 of random bytes, so compression saves a quarter at most.
Small calls go to another server, one after another for 3 s, and the slowest counts. The 1 MB results are real
files: the start of Python's standard library, and of the JSON files among the tests' npm packages. A time is
from the client's request to the end of its reply, after 1.5 s of quiet, and is the median of the rounds.
"""

import argparse
import base64
import contextlib
import json
import random
import statistics
import sys
import sysconfig
import threading
import time
from pathlib import Path

import httpx

sys.path[0] = str(Path(__file__).resolve().parents[1])
from faults.wire import Wire  # noqa: E402
from harness import TOOLS, Broker, staged_programs  # noqa: E402
from harness.client import Legacy  # noqa: E402
from harness.stack import Gateway, web  # noqa: E402
from harness.world import World  # noqa: E402

MEGABYTE = 1_000_000
# Answers a call with the file that it names, which holds a result.
SERVER = """
import json, pathlib, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    start = b'{"jsonrpc":"2.0","id":%s,' % json.dumps(request["id"]).encode()
    method = request["method"]
    name = request["params"]["name"] if method == "tools/call" else method.replace("/", "-")
    file = pathlib.Path(__file__).with_name(name + ".json")
    unknown = b'"error":{"code":-32601,"message":"unknown"}'
    outcome = b'"result":' + file.read_bytes() if file.exists() else unknown
    sys.stdout.buffer.write(start + outcome + b"}\\n")
    sys.stdout.buffer.flush()
"""


def megabyte_of(files):
    text = ""
    for file in sorted(files):
        text += file.read_text(errors="replace")
        if len(text) >= MEGABYTE:
            return text[:MEGABYTE]
    raise AssertionError("the files have less than a megabyte")


def noise():
    return base64.b64encode(random.randbytes(5 * MEGABYTE * 3 // 4)).decode()


def write_results(folder):
    texts = {
        "small": "ok",
        "noise": noise(),
        "source": megabyte_of(Path(sysconfig.get_path("stdlib")).glob("*.py")),
        "json": megabyte_of((TOOLS / "node").rglob("*.json")),
    }
    results = {name: {"content": [{"type": "text", "text": text}]} for name, text in texts.items()}
    info = {"name": "files", "version": "1"}
    results["initialize"] = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info}
    for name, result in results.items():
        (folder / f"{name}.json").write_text(json.dumps(result))


def timed(client, tool, **arguments):
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": tool, "arguments": arguments},
    }
    began = time.perf_counter()
    reply = web.post(client.url, headers=client.headers, json=call).content
    assert b'"result"' in reply[:300], reply[:300]
    return time.perf_counter() - began


def behind_a_transfer(wire, large, small, tool, **arguments):
    def transfer():
        with contextlib.suppress(httpx.TransportError):
            timed(large, tool, **arguments)

    wire.rate = 250_000
    carried = wire.carried
    thread = threading.Thread(target=transfer)
    thread.start()
    while wire.carried < carried + 50_000:
        time.sleep(0.01)
    times = []
    while sum(times) < 3:
        times.append(timed(small, "small"))
    wire.rate = None
    thread.join()
    return max(times)


def one_result(wire, client, tool):
    wire.rate = 1_250_000
    time.sleep(1.5)
    return timed(client, tool)


def measure(binaries, peer, rounds):
    with Broker(binaries) as broker:
        gateway = Gateway(broker, "--auto-approve")
        wire = Wire(gateway.port, delay=0.025)
        world = World(broker, gateway, wire.url)
        world.url = gateway.url
        write_results(world.programs)
        script = broker.top / "server.py"
        script.write_text(SERVER)
        for name in ["large", "small"]:
            world.python(name, script)
        if peer:
            world.device.stop()
            broker.launch(
                [peer, "run", "--backend", wire.url, "--api-key", world.device.key, "--device-id", "laptop"]
            )
        world.ready("large", "small")
        large, small = world.client(Legacy, "large"), world.client(Legacy, "small")
        figures = {}
        for name, tool in [("source code", "source"), ("JSON", "json")]:
            times = [one_result(wire, large, tool) for _ in range(rounds)]
            figures[f"10 Mbit/s: a 1 MB result of {name}"] = statistics.median(times)
        figures["2 Mbit/s: a small call behind a 5 MB result"] = behind_a_transfer(
            wire, large, small, "noise"
        )
        figures["2 Mbit/s: a small call behind a 5 MB request"] = behind_a_transfer(
            wire, large, small, "small", pad=noise()
        )
        return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="NAME=PROGRAM")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    daemons = dict([("broker", None), *([options.peer.split("=")] if options.peer else [])])
    with staged_programs("release") as binaries:
        columns = [measure(binaries, program, options.rounds) for program in daemons.values()]
    titles = ["Seconds", *daemons, *["broker is better by"] * bool(options.peer)]
    print(f"| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")
    for name in columns[0]:
        cells = [f"{column[name]:.3f}" for column in columns]
        if options.peer:
            cells.append(f"{columns[1][name] / columns[0][name]:.1f}x")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
