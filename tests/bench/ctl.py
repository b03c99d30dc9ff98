"""Times `broker ctl` beside the plainest programs that do a like job, and prints Markdown.

Usage: python tests/bench/ctl.py target/release [--megabytes 1024]

Each figure is a median, with broker's rounds and the peer's interleaved. `status` reports on a real
daemon with 20 servers, connected to a gateway on loopback.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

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


def measure(broker, top, megabytes, started):
    def run(*args):
        return subprocess.run([broker, *args], capture_output=True, text=True).stdout.strip()

    def state():
        return json.loads(run("ctl", "status", "--json"))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
    listen = f"127.0.0.1:{address[1]}"
    for args in [["gateway", "serve", "--listen", listen, "--auto-approve"], ["run"]]:
        started.append(
            subprocess.Popen([broker, *args], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
    until(listens)
    run("gateway", "user", "add", "ann")
    key = run("gateway", "token", "create", "--user", "ann", "--device", "d")

    delays = {"connected": [], "needs_reauth": []}
    login = ["login", "--backend", f"http://{listen}", "--api-key", key, "--device-id", "d"]
    for args, wanted in [(login, "connected"), (["logout"], "needs_reauth")] * 5 + [(login, "connected")]:
        run("ctl", *args)
        delays[wanted].append(until(lambda wanted=wanted: state()["connection_state"] == wanted))
    for number in range(SERVERS):
        run("ctl", "server", "add", f"s{number}", "--", "sleep", "3600")
    until(lambda: [server["state"] for server in state()["servers"]] == ["running"] * SERVERS)

    log, block = top / "logs/child-big.log", ("2030-01-01T00:00:00.000Z " + "x" * 102 + "\n") * 8192
    with log.open("w") as file:
        file.writelines([block] * megabytes)

    print("| Task | broker | Peer | Peer's time | Peer / broker |\n|---|---|---|---|---|")
    compare(f"`status`, {SERVERS} servers", [broker, "ctl", "status"], ["cat", top / "state.json"], 101)
    for lines, rounds in [("200", 101), ("100000", 11)]:
        ours, peer = [broker, "ctl", "logs", "big", "-n", lines], ["tail", "-n", lines, log]
        compare(f"`logs -n {lines}` of {megabytes} MiB", ours, peer, rounds)
    for name, wanted in [("login", "connected"), ("logout", "needs_reauth")]:
        print(f"| The daemon follows `{name}`, at worst | {max(delays[wanted]) * 1000:.0f} ms | | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("--megabytes", type=int, default=1024)
    options, started = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        os.environ["BROKER_HOME"] = top
        try:
            measure(options.binaries.resolve() / "broker", Path(top), options.megabytes, started)
        finally:
            for process in reversed(started):
                process.terminate()
                process.wait()


if __name__ == "__main__":
    main()
