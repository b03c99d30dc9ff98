"""Times the daemon pair, and any other tunnel daemon beside it, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/daemon.py [--peer NAME=PROGRAM]

A peer is started as `PROGRAM run --backend URL --api-key K --device-id D`. The servers echo: `cat`, and one
that first sends a progress notification. Each figure is the median of interleaved rounds of one second.
CPU and memory (proportional set size) are summed over a daemon's own processes, and reading them takes root.
"""

import argparse
import collections
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import (  # noqa: E402
    Broker,
    staged_programs,  # noqa: E402
)
from harness.backend import write_policy  # noqa: E402
from harness.environment import TARGET, built_programs  # noqa: E402
from harness.processes import cpu_seconds  # noqa: E402
from harness.tls import Authority  # noqa: E402


def message(**arguments):
    params = {"name": "search", "arguments": arguments}
    call = {"jsonrpc": "2.0", "id": 4711, "method": "tools/call", "params": params}
    return json.dumps(call, ensure_ascii=False, separators=(",", ":"))


def rows(count):
    return [
        {
            "id": n,
            "title": f"Row {n}",
            "score": n / 8,
            "tags": ["open", "bug"],
            "by": {"name": "Zoë", "ok": True},
        }
        for n in range(count)
    ]


SMALL = message(query="quarterly report", limit=20)
NESTED = message(rows=rows(720))
TEXT = message(text='2027-01-02 12:00:00 INFO "GET /größe" took 12 ms\tin worker 7\n' * 62_000)
HUGE = message(image="iVBORw0KGgo+" * (20 * 2**20 // 12))


class Bench:
    """One daemon, started afresh, with `broker-bench` as its backend."""

    def __init__(self, broker, program, extra=0, tls=False, filtered=False):
        driver = broker.program.with_name("broker-bench")
        rules = {name: {"command": "/bin/cat", "args": []} for name in ["echo", *map(str, range(extra))]}
        rules["progress"] = {"command": str(driver), "args": ["serve"]}
        if filtered:
            rules["echo"]["tools"] = {"deny": ["write_*"]}
        write_policy(broker, rules)
        authority = Authority(broker.top)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.driver = broker.launch([driver, *[authority.issue()] * tls], **pipes)
        port = self.ask([{"server_id": name, "name": name, "enabled": True, **rules[name]} for name in rules])
        url = f"https://localhost:{port}" if tls else f"http://127.0.0.1:{port}"
        command = [program, "run", "--backend", url, "--api-key", "k", "--device-id", "d"]
        began = time.perf_counter()
        daemon = broker.launch(command, env={"SSL_CERT_FILE": str(authority.file)})
        assert self.driver.stdout.readline(), f"{program} didn't start its servers"
        self.launch = (time.perf_counter() - began) * 1e3
        family = [daemon, *daemon.children(recursive=True)]
        self.own = [process for process in family if process.name() not in ("cat", "broker-bench")]

    def ask(self, order):
        print(json.dumps(order), file=self.driver.stdin, flush=True)
        return json.loads(self.driver.stdout.readline())

    def memory(self):
        return sum(process.memory_full_info().pss for process in self.own) / 2**20

    def cpu(self):
        """In microseconds."""
        return sum(map(cpu_seconds, self.own)) * 1e6

    def median(self, *jobs):
        return self.ask(jobs)["median"]

    def saturate(self, text, window):
        """Returns CPU microseconds per call, and calls per second."""
        before, done = self.cpu(), self.ask([("echo", text, window)])
        return (self.cpu() - before) / done["calls"], done["calls"] / done["seconds"]


def plain(bench):
    yield "Launch to two servers running, ms", bench.launch
    yield "Idle memory, MiB", bench.memory()
    yield "One call, median µs", bench.median(("echo", SMALL, 1))
    yield "Call with a progress notification, median µs", bench.median(("progress", SMALL, 1))
    yield from zip(
        ["CPU per small call, µs", "Small calls per second"], bench.saturate(SMALL, 32), strict=True
    )
    yield "CPU per 64 KiB of nested JSON, µs", bench.saturate(NESTED, 4)[0]
    yield "CPU per 4 MiB of text, µs", bench.saturate(TEXT, 1)[0]


def secure(bench):
    yield "wss: one call, median µs", bench.median(("echo", SMALL, 1))
    yield "wss: CPU per small call, µs", bench.saturate(SMALL, 32)[0]
    yield "wss: CPU per 4 MiB of text, µs", bench.saturate(TEXT, 1)[0]


def busy(bench):
    yield "One call beside 20 MiB frames, median µs", bench.median(("echo", SMALL, 1), ("0", HUGE, 1))


def full(bench):
    yield "256 servers: launch, ms", bench.launch
    yield "256 servers: idle memory, MiB", bench.memory()
    yield "256 servers: one call, median µs", bench.median(("echo", SMALL, 1))


def guarded(bench):
    yield "Tool filter: one call, median µs", bench.median(("echo", SMALL, 1))
    yield "Tool filter: small calls per second", bench.saturate(SMALL, 32)[1]


SETUPS = {
    plain: {},
    secure: {"tls": True},
    busy: {"extra": 1},
    full: {"extra": 254},
    guarded: {"filtered": True},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="NAME=PROGRAM")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    figures = collections.defaultdict(lambda: collections.defaultdict(list))
    with staged_programs("release") as binaries:
        # An installed release has no driver, so then it is this checkout's.
        drivers = [folder / "broker-bench" for folder in [built_programs("release"), TARGET / "release"]]
        shutil.copy(drivers[0] if drivers[0].exists() else drivers[1], binaries)
        daemons = dict([("broker", binaries / "broker"), *([args.peer.split("=")] if args.peer else [])])
        for measure, setup in [*SETUPS.items()] * args.rounds:
            # A peer has no filter, and may take neither a private CA nor frames of 20 MiB.
            for name in daemons if measure in (plain, full) else ["broker"]:
                with Broker(binaries) as broker:
                    for figure, value in measure(Bench(broker, daemons[name], **setup)):
                        figures[figure][name].append(value)

    columns = ["Figure", *daemons, *["broker is better by"] * bool(args.peer)]
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for figure, samples in figures.items():
        values = [statistics.median(samples[name]) for name in daemons if samples[name]]
        cells = [f"{value:,.{int(value < 100)}f}" for value in values]
        if len(values) == 2:
            cells.append(f"{(values[1] / values[0]) ** (-1 if 'per second' in figure else 1):.1f}x")
        print(f"| {' | '.join([figure, *cells, *[''] * (len(columns) - 1 - len(cells))])} |")


if __name__ == "__main__":
    main()
