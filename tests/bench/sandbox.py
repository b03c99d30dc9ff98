"""Times what the sandbox costs a server, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/sandbox.py [--rounds 5] [--peer NAME=COMMAND]

Each job runs under `broker stdio --server`, with the default sandbox and with `sandbox = false`, in
interleaved rounds, and each figure is a median. A start lasts until the answer to `initialize`, and a cold
one begins with an empty cache. The commit is `git add` and `git commit` of 1,500 new files of 2 KB in 50
folders of a write grant. A peer runs each job after COMMAND, in which {folder} stands for all that the job
writes, and with no sandbox of ours.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness import TOOLS, Broker, program, staged_programs  # noqa: E402
from harness.backend import write_policy  # noqa: E402
from harness.published import EVERYTHING, PINNING, TIME  # noqa: E402
from harness.stdio import AS_ACCOUNT, Client, hand_over  # noqa: E402

CALLS = 5000
GIT = f"{program('git')} -c user.name=n -c user.email=n@example.com -c gc.auto=0"


class Arrangement:
    """One way to run a server, with a home and a project of its own."""

    def __init__(self, broker, sandbox, prefix=""):
        self.broker, self.sandbox = broker, sandbox
        self.prefix = shlex.split(prefix.format(folder=broker.top))
        self.project = broker.top / "project"

    def start(self, name, *command, cold=False):
        if cold:
            shutil.rmtree(self.broker.home / "state/homes" / name, ignore_errors=True)
        self.project.mkdir(exist_ok=True)
        command, *args = [*self.prefix, *command]
        rule = {
            "command": command,
            "args": args,
            "env": {**PINNING, "NPM_CONFIG_UPDATE_NOTIFIER": "false"},
            "sandbox": self.sandbox,
        }
        write_policy(self.broker, {name: {**rule, "read": [TOOLS], "write": [self.project]}})
        hand_over(self.broker.top)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **AS_ACCOUNT}
        self.began = time.perf_counter()
        return Client(self.broker.start("stdio", "--server", name, **pipes))

    def milliseconds(self, client):
        took = (time.perf_counter() - self.began) * 1e3
        client.process.stdin.close()
        client.process.wait(60)
        return took

    def initialize(self, *command, cold):
        client = self.start(command[0], *command, cold=cold)
        about = {"name": "bench", "version": "1"}
        client.request(
            "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}
        )
        return self.milliseconds(client)

    def call(self):
        client = self.start("cat", "cat")
        client.request("ping")
        self.began = time.perf_counter()
        for _ in range(CALLS):
            client.request("ping")
        return self.milliseconds(client) * 1e3 / CALLS

    def commit(self):
        shutil.rmtree(self.project, ignore_errors=True)
        subprocess.run([program("git"), "init", "-q", self.project], check=True)
        for number in range(1500):
            file = self.project / f"src/part{number % 50}/file{number}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(os.urandom(1000).hex())
        os.sync()
        commit = f"cd {self.project} && {GIT} add -A && {GIT} commit -qm all && echo {{}}"
        client = self.start("git", "sh", "-c", f"echo {{}} && read go && {commit}")
        client.receive()
        self.began = time.perf_counter()
        client.write(json.dumps({}).encode() + b"\n")
        client.receive()
        return self.milliseconds(client)


JOBS = {
    "One call, µs": Arrangement.call,
    "Commit 1,500 files, ms": Arrangement.commit,
    "`npx` server-everything, cold, ms": lambda way: way.initialize("npx", "-y", EVERYTHING, cold=True),
    "`npx` server-everything, warm, ms": lambda way: way.initialize("npx", "-y", EVERYTHING, cold=False),
    "`uvx` server-time, cold, ms": lambda way: way.initialize("uvx", TIME, cold=True),
    "`uvx` server-time, warm, ms": lambda way: way.initialize("uvx", TIME, cold=False),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer", metavar="NAME=COMMAND")
    parser.add_argument("--only", default="", help="the jobs with this in their name")
    options = parser.parse_args()
    with (
        staged_programs("release") as binaries,
        Broker(binaries) as a,
        Broker(binaries) as b,
        Broker(binaries) as c,
    ):
        ways = {"No sandbox": Arrangement(a, False), "broker": Arrangement(b, True)}
        if options.peer:
            name, command = options.peer.split("=", 1)
            ways[name] = Arrangement(c, False, command)
        print(f"| Job | {' | '.join(ways)} |\n|---|{'--:|' * len(ways)}")
        for name, job in JOBS.items():
            if options.only in name:
                rounds = [[job(way) for way in ways.values()] for _ in range(options.rounds)]
                plain, *others = map(statistics.median, zip(*rounds, strict=True))
                cells = [f"{plain:,.0f}", *(f"{other:,.0f} ({other / plain:.2f}x)" for other in others)]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
