"""Times `broker up` with 20 real servers that nobody uses, and a first call to each kind. Prints Markdown.

Usage: . tests/tools.sh && python tests/bench/instances.py [--rounds 15]

The servers are five rules each of two published Node servers and two Python ones, installed beforehand so
that no launcher's time is counted. They have been listed in an earlier run. Memory is the proportional set
size of all processes. A server's own start lasts from its launch to its answer to one call, after
`initialize`. Each figure is a median, with the rounds interleaved.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
from gateway.abusers import Caller, message, tool_call  # noqa: E402
from harness import IS_ROOT, TOOLS, Broker, open_folder, staged_programs, wait_for  # noqa: E402
from harness.published import GIT, PINNING, TIME  # noqa: E402
from harness.stack import toml  # noqa: E402
from harness.world import PYTHON  # noqa: E402

NODE_SERVERS = TOOLS / "node/node_modules/@modelcontextprotocol"
OPENING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
NOT_ROOT = ["--user", "nobody"] if IS_ROOT else []
names = (f"client-{number}" for number in itertools.count())


def install(folder):
    """Each kind of server, with its command and a call that works."""
    subprocess.run(["uv", "venv", "-q", "-p", PYTHON, folder / "venv"], check=True)
    pip = ["uv", "pip", "install", "-q", "--compile-bytecode", "--link-mode=copy", "-p", folder / "venv"]
    subprocess.run([*pip, GIT, TIME], env=os.environ | PINNING, check=True)
    subprocess.run(["git", "init", "-q", folder / "repository"], check=True)
    return {
        "everything": (
            ["node", NODE_SERVERS / "server-everything/dist/index.js"],
            tool_call("echo", message=""),
        ),
        "filesystem": (
            ["node", NODE_SERVERS / "server-filesystem/dist/index.js", folder],
            tool_call("list_allowed_directories"),
        ),
        "time": ([folder / "venv/bin/mcp-server-time"], tool_call("get_current_time", timezone="UTC")),
        "git": (
            [folder / "venv/bin/mcp-server-git"],
            tool_call("git_status", repo_path=f"{folder}/repository"),
        ),
    }


def write_policy(broker, rules, folder):
    tables = []
    for name, (command, *args) in rules.items():
        keys = {"command": command, "args": args, "read": [folder, TOOLS]}
        tables += [f"[servers.{name}]", *(f"{key} = {toml(value)}" for key, value in keys.items())]
    (broker.home / "policy.toml").write_text("\n".join(tables))


class Up:
    def __init__(self, broker):
        began = time.perf_counter()
        self.process = broker.start("up", "--json", "--listen", "127.0.0.1:0", stdout=subprocess.PIPE)
        ready = json.loads(self.process.stdout.readline())
        self.port, self.token = int(ready["url"].split(":")[2].removesuffix("/mcp")), ready["token"]
        _, listing = self.connect("/mcp").post(message("tools/list"))
        self.seconds = time.perf_counter() - began
        self.tools = [tool["name"] for tool in json.loads(listing)["result"]["tools"]]

    def connect(self, path):
        caller = Caller(self.port, self.token, path)
        caller.initialize(next(names))
        return caller

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def at_rest(self):
        wait_for(lambda: all(member.name() != "broker-keeper" for member in self.family()), 60)

    def first_call(self, server, call):
        caller = self.connect(f"/mcp/{server}")
        began = time.perf_counter()
        _, reply = caller.post(call)
        seconds = time.perf_counter() - began
        assert b'"result"' in reply, reply
        # So that the listing which follows a first call doesn't fall into the next measurement.
        time.sleep(0.3)
        return seconds

    def stop(self):
        self.process.terminate()
        self.process.wait()


def own_start(broker, command, call):
    began = time.perf_counter()
    server = broker.launch(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    for messages in [[message("initialize", **OPENING)], [initialized, call]]:
        server.stdin.write("".join(json.dumps(it) + "\n" for it in messages).encode())
        server.stdin.flush()
        while "result" not in json.loads(server.stdout.readline()):
            pass
    seconds = time.perf_counter() - began
    server.terminate()
    server.wait()
    return seconds


def main(rounds):
    with staged_programs("release") as binaries, open_folder() as folder, Broker(binaries) as broker:
        kinds = install(folder)
        rules = {f"{kind}-{number}": kinds[kind][0] for kind in kinds for number in range(5)}
        write_policy(broker, rules, folder)
        first = Up(broker)
        first.at_rest()
        first.stop()
        times, memories = [], []
        for _ in range(rounds):
            up = Up(broker)
            assert up.tools == first.tools and {name.split("_")[0] for name in up.tools} == set(rules)
            times.append(up.seconds * 1e3)
            memories.append(sum(member.memory_full_info().pss for member in up.family()) / (1 << 20))
            up.stop()
        print("| 20 servers, none in use | | Target |\n|---|--:|--:|")
        ready = statistics.median(times)
        print(f"| From `broker up` to a list of all {len(up.tools)} tools, ms | {ready:.0f} | 100 |")
        print(f"| Memory of all processes, MiB | {statistics.median(memories):.1f} | 40 |")

        # broker's own tools start in a few milliseconds, so they show what broker adds most exactly.
        kinds["host-tools"] = ([broker.program, "stdio", *NOT_ROOT], tool_call("system_os-release"))
        write_policy(broker, {kind: command for kind, (command, _) in kinds.items()}, folder)
        up = Up(broker)
        up.at_rest()
        print("\n| First call, ms | The server alone | In the sandbox | Through `broker up` |")
        print("|---|--:|--:|--:|")
        for kind, (command, call) in kinds.items():
            sandboxed = [broker.program, "stdio", *NOT_ROOT, "--server", kind]
            times = [
                [
                    own_start(broker, command, call),
                    own_start(broker, sandboxed, call),
                    up.first_call(kind, call),
                ]
                for _ in range(rounds)
            ]
            medians = [f"{statistics.median(column) * 1e3:.1f}" for column in zip(*times, strict=True)]
            print(f"| {kind} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    main(parser.parse_args().rounds)
