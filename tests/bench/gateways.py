"""Times `broker up`, and a gateway with a daemon behind it, beside agentgateway. Prints Markdown.

Usage, as root: . tests/tools.sh && python tests/bench/gateways.py [--peer agentgateway=PROGRAM] [--rounds 5]

wrk calls the same trivial Node server through each, in a 2025-11-25 session, and only replies that are its
result count. The remote arrangement has TLS from wrk to the gateway and from there to the daemon. broker
checks a token, keeps its audit trail and confines the server. The peer does none of that, and its request log
is off. CPU is that of every process but wrk and the server. Each figure is a median, with the rounds
interleaved. Everything runs in a network namespace of its own, since the peer listens on every interface.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness import Broker, staged_programs, wait_for  # noqa: E402
from harness.client import Legacy  # noqa: E402
from harness.cluster import listening  # noqa: E402
from harness.load import drive, staged_echo_server  # noqa: E402
from harness.processes import cpu_seconds  # noqa: E402
from harness.stack import Device, Gateway  # noqa: E402
from harness.tls import Authority  # noqa: E402

SECONDS = 2
IDLE_SECONDS = 60


class Arrangement:
    def __init__(self, client, *parents):
        self.client = client
        # This starts the server.
        assert "result" in client.call("echo", text="")
        family = [member for parent in parents for member in [parent, *parent.children(recursive=True)]]
        self.processes = [member for member in family if "echo-server" not in "".join(member.cmdline()[1:2])]

    def load(self, connections, **result):
        """Returns the calls a second, the median µs for one, and the µs of CPU for each."""
        before = sum(map(cpu_seconds, self.processes))
        rate, median = drive(self.client, connections, SECONDS, **result)
        cpu = sum(map(cpu_seconds, self.processes)) - before
        return rate, median * 1e6, cpu * 1e6 / (rate * SECONDS)

    def figures(self):
        yield "One call, µs", self.load(1)[1]
        rate, _, cpu = self.load(32)
        yield "Small calls/s, 32 connections", rate
        yield "CPU per small call, µs", cpu
        yield "CPU per 60 KB of nested rows, µs", self.load(4, fill=60_000, shape="rows")[2]
        yield "CPU per 1 MB of text, µs", self.load(4, fill=1_000_000)[2]
        yield "CPU per 1 MB of log lines, µs", self.load(4, fill=1_000_000, shape="lines")[2]


def wake_ups(processes):
    """How often the threads of these processes have slept, and so were woken."""
    files = [file for process in processes for file in Path(f"/proc/{process.pid}/task").glob("*/status")]
    return sum(int(file.read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0]) for file in files)


def local(broker, echo):
    command = ["up", "--json", "--listen", "127.0.0.1:0", "--name", "echo", "--", "node", echo]
    process = broker.start(*command, stdout=subprocess.PIPE)
    ready = json.loads(process.stdout.readline())
    return Arrangement(Legacy(f"{ready['url']}/echo", ready["token"]), process)


def remote(broker, echo):
    authority = Authority(broker.top)
    gateway = Gateway(broker, "--auto-approve", pem=authority.issue())
    broker.env["SSL_CERT_FILE"] = str(authority.file)
    token = gateway.add_user("bench")
    device = Device(broker, gateway, "bench")
    device.add("echo", "node", echo, read=[echo.parent])
    gateway.ready(token, "echo")
    arrangement = Arrangement(Legacy(f"{gateway.url}/mcp/echo", token), gateway.process, device.process)
    arrangement.on_device = [process for process in arrangement.processes if process != gateway.process]
    return arrangement


def agentgateway(broker, echo, program):
    port = broker.reserve_port()
    target = {"name": "echo", "stdio": {"cmd": shutil.which("node"), "args": [str(echo)]}}
    route = {"backends": [{"mcp": {"targets": [target]}}]}
    settings = broker.top / "agentgateway.json"
    settings.write_text(json.dumps({"binds": [{"port": port, "listeners": [{"routes": [route]}]}]}))
    process = broker.launch([program, "--file", settings], env={"RUST_LOG": "error"})
    wait_for(lambda: listening(port), 60)
    return Arrangement(Legacy(f"http://127.0.0.1:{port}/mcp", "none"), process)


def print_table(arrangements, rounds, peer):
    samples = [[dict(each.figures()) for each in arrangements] for _ in range(rounds)]
    titles = ["Figure", "`broker up`", "Remote, over wss"]
    titles += [peer, "`up` is better by", "Remote is better by"] if peer else []
    print(f"| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")
    for figure in samples[0][0]:
        values = [statistics.median(it[figure] for it in column) for column in zip(*samples, strict=True)]
        cells = [f"{value:,.{int(value < 100)}f}" for value in values]
        if peer:
            ratios = [(values[2] / ours) ** (-1 if "calls/s" in figure else 1) for ours in values[:2]]
            cells += [f"{ratio:.2f}x" for ratio in ratios]
        print(f"| {' | '.join([figure, *cells])} |", flush=True)


def print_wake_ups(laptops):
    # The last calls' entries in the audit trail are written, and their buffers freed, within this time.
    time.sleep(15)
    before = {name: wake_ups(processes) for name, processes in laptops.items()}
    time.sleep(IDLE_SECONDS)
    print(f"\n| Idle, with one server running | Wake-ups in {IDLE_SECONDS} s |\n|---|--:|")
    for name, processes in laptops.items():
        print(f"| {name} | {wake_ups(processes) - before[name]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="NAME=PROGRAM")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip-idle", action="store_true")
    options = parser.parse_args()
    peer, _, program = (options.peer or "").partition("=")
    os.unshare(os.CLONE_NEWNET)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with (
        staged_programs("release") as binaries,
        staged_echo_server() as echo,
        Broker(binaries) as first,
        Broker(binaries) as second,
    ):
        arrangements = [local(first, echo), remote(second, echo)]
        if peer:
            arrangements.append(agentgateway(first, echo, program))
        print_table(arrangements, options.rounds, peer)
        if not options.skip_idle:
            print_wake_ups(
                {"`broker up`": arrangements[0].processes, "`broker run`": arrangements[1].on_device}
            )


if __name__ == "__main__":
    main()
