"""Times `broker ctl` beside the plainest programs that do a like job, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/ctl.py [--megabytes 1024]

Each figure is a median, with broker's rounds and the peer's interleaved. `status` reports on a real
daemon with 20 servers, connected to a gateway on loopback.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness import Broker, staged_programs  # noqa: E402
from harness.stack import Gateway  # noqa: E402

SERVERS = 20


def seconds(command):
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def compare(name, ours, peer, rounds):
    times = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
    ours, theirs = (statistics.median(side) * 1000 for side in zip(*times, strict=True))
    print(f"| {name} | {ours:.1f} ms | `{peer[0]}` | {theirs:.1f} ms | {theirs / ours:.2f}x |")


def until(condition):
    started = time.perf_counter()
    while not condition():
        assert time.perf_counter() - started < 60
        time.sleep(0.005)
    return time.perf_counter() - started


def measure(broker, megabytes):
    def run(*args):
        return broker.run(*args, check=False).stdout

    def state():
        return json.loads(run("ctl", "status", "--json"))

    gateway = Gateway(broker, "--auto-approve")
    gateway.add_user("ann")
    key = gateway.device_key("ann", "d")
    broker.start("run")
    # The timed commands are started bare, as their peers are.
    os.environ["BROKER_HOME"] = str(broker.home)
    ctl, home = [broker.program, "ctl"], broker.home

    delays = {"connected": [], "needs_reauth": []}
    login = ["login", "--backend", gateway.url, "--api-key", key, "--device-id", "d"]
    for args, wanted in [(login, "connected"), (["logout"], "needs_reauth")] * 5 + [(login, "connected")]:
        run("ctl", *args)
        delays[wanted].append(until(lambda wanted=wanted: state()["connection_state"] == wanted))
    for number in range(SERVERS):
        run("ctl", "server", "add", f"s{number}", "--", "sleep", "3600")
    until(lambda: [server["state"] for server in state()["servers"]] == ["running"] * SERVERS)

    log, block = home / "logs/child-big.log", ("2030-01-01T00:00:00.000Z " + "x" * 102 + "\n") * 8192
    with log.open("w") as file:
        file.writelines([block] * megabytes)

    print("| Task | broker | Peer | Peer's time | Peer / broker |\n|---|---|---|---|---|")
    compare(f"`status`, {SERVERS} servers", [*ctl, "status"], ["cat", home / "state.json"], 101)
    for lines, rounds in [("200", 101), ("100000", 11)]:
        ours, peer = [*ctl, "logs", "big", "-n", lines], ["tail", "-n", lines, log]
        compare(f"`logs -n {lines}` of {megabytes} MiB", ours, peer, rounds)
    for name, wanted in [("login", "connected"), ("logout", "needs_reauth")]:
        print(f"| The daemon follows `{name}`, at worst | {max(delays[wanted]) * 1000:.0f} ms | | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    options = parser.parse_args()
    with staged_programs("release") as programs, Broker(programs) as broker:
        measure(broker, options.megabytes)


if __name__ == "__main__":
    main()
