"""Times `broker stdio` against the programs that its tools replace, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/host.py [--files 500000]

Each figure is a median, with broker's rounds and the peer's interleaved. A peer is started by
posix_spawn with no shell and read to its end; broker's answer is read but not parsed while timed.
Run as root, both sides run as `nobody`. Requests go only to servers that this script starts.
"""

import argparse
import json
import os
import pwd
import shutil
import socketserver
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness.environment import DEBIAN_PROGRAMS, built_programs  # noqa: E402

INITIALIZE = b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}\n'
IDLE_PROCESSES = 200


def spawn(command, line=b""):
    """Seconds until the first answer to `line` or, without one, until the program has ended."""
    (child_in, ours_out), (ours_in, child_out) = os.pipe(), os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, child_in, 0), (os.POSIX_SPAWN_DUP2, child_out, 1)]
    os.write(ours_out, line)
    command, env = [shutil.which(command[0]), *map(str, command[1:])], dict(os.environ)
    started = time.perf_counter()
    pid = os.posix_spawn(command[0], command, env, file_actions=actions)
    os.close(child_out)
    output = os.read(ours_in, 1 << 20)
    while not line and os.read(ours_in, 1 << 20):
        pass
    seconds = time.perf_counter() - started
    for descriptor in (child_in, ours_out, ours_in):
        os.close(descriptor)
    assert os.waitpid(pid, 0)[1] == 0 and output, command
    return seconds


class Server:
    def __init__(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # It logs each call.
        self.log = tempfile.TemporaryFile("w+")
        self.process = subprocess.Popen(command, bufsize=1 << 20, stderr=self.log, **pipes)

    def ask(self, method, params):
        line = (
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, default=str).encode()
            + b"\n"
        )
        started = time.perf_counter()
        os.write(self.process.stdin.fileno(), line)
        answer = self.process.stdout.readline()
        if not answer:
            self.log.seek(0)
            sys.exit(f"broker stdio has ended: {self.log.read()[-2000:]}")
        return time.perf_counter() - started, json.loads(answer)["result"]

    def call(self, tool, arguments):
        seconds, result = self.ask("tools/call", {"name": tool, "arguments": arguments})
        if result["isError"]:
            raise RuntimeError(result["content"][0]["text"])
        return seconds


def medians(rounds, *sides, burst=1):
    """In milliseconds. A burst is that many runs of one side in a row."""
    times = [[] for _ in sides]
    for _ in range(rounds + 1):
        for side, own in zip(sides, times, strict=True):
            own += [side() for _ in range(burst)]
    return [statistics.median(own[burst:]) * 1000 for own in times]


def make_tree(top, count):
    for number in range(count):
        folder = f"{top}/{number // 10_000}/{number // 100 % 100}"
        if number % 100 == 0:
            os.makedirs(folder)
        os.close(os.open(f"{folder}/{number}.{'txt' if number % 1000 else 'log'}", os.O_CREAT))


def compare(program, server, tree, files):
    print("| Measure | broker, ms | Peer | Peer, ms | Peer / broker | Goal |\n|---|--:|---|--:|--:|--:|")

    def row(name, peer, goal, ours, theirs):
        print(f"| {name} | {ours:.3f} | `{peer}` | {theirs:.3f} | {theirs / ours:.2f} | {goal} |", flush=True)

    starts = medians(
        300, lambda: spawn([program, "stdio"], INITIALIZE), lambda: spawn(["/bin/cat"], INITIALIZE)
    )
    row("First answer", "/bin/cat", 0.33, *starts)
    idle = [subprocess.Popen(["cat"], stdin=subprocess.PIPE) for _ in range(IDLE_PROCESSES)]
    processes = sum(name.isdigit() for name in os.listdir("/proc"))
    for tool, size, arguments, peer, goal, rounds, burst in [
        ("memory_usage", "", {}, ["free"], 5, 30, 10),
        ("disks_free", "", {"path": "/"}, ["df", "/"], 5, 30, 10),
        (
            "processes_list",
            f", {processes} processes",
            {},
            ["ps", "-eo", "pid,ppid,user,s,rss,args"],
            2,
            10,
            10,
        ),
        (
            "files_find",
            f", {files:,} files",
            {"path": tree, "name": "*.log"},
            ["find", tree, "-name", "*.log"],
            1,
            7,
            1,
        ),
        ("disks_usage", f", {files:,} files", {"path": tree}, ["du", "-s", tree], 1, 7, 1),
    ]:
        times = medians(rounds, partial(server.call, tool, arguments), partial(spawn, peer), burst=burst)
        row(f"`{tool}`{size}", " ".join(map(str, peer)).replace(str(tree), "DIR"), goal, *times)
    for process in idle:
        process.communicate()


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello")


class EmptyAnswer(socketserver.BaseRequestHandler):
    """Sends a DNS query back marked as its own answer. It also serves as traceroute's destination."""

    def handle(self):
        query, sender = self.request
        sender.sendto(query[:2] + b"\x81\x80" + query[4:], self.client_address)


def time_each(server, top):
    web, udp = HTTPServer(("127.0.0.1", 0), Page), socketserver.UDPServer(("127.0.0.1", 0), EmptyAnswer)
    for peer in (web, udp):
        threading.Thread(target=peer.serve_forever, daemon=True).start()
    idle, file = subprocess.Popen(["cat"], stdin=subprocess.PIPE), {"path": top / "work/file"}
    server.call("files_create", file | {"content": "line\n" * 2000})
    arguments = {
        **dict.fromkeys(["files_read", "files_filetype"], file),
        **dict.fromkeys(
            ["files_list", "files_find", "disks_usage", "disks_free"], {"path": top / "tree/0/0"}
        ),
        "files_create": file | {"content": "line\n" * 2000},
        "files_update": file | {"content": "new", "start_line": 9, "end_line": 9},
        "files_chmod": file | {"mode": "644"},
        "files_chown": file | {"owner": f":{os.getgid()}"},
        "disks_health": {"device": "null"},
        "processes_top": {"interval_ms": 1},
        "processes_delete": {"pid": idle.pid, "signal": "CONT"},
        "network_nslookup": {"host": "a.test", "server": f"127.0.0.1:{udp.server_address[1]}"},
        "network_curl": {"url": f"http://127.0.0.1:{web.server_port}/"},
        "network_ping": {"host": "127.0.0.1", "port": web.server_port},
        "network_trace-path": {"host": "127.0.0.1", "port": udp.server_address[1], "max_hops": 1},
        "services_manage": {"service": "none", "action": "reload"},
        "kernel_system-control": {"key": "kernel.ostype"},
    }
    print("\n| Tool | Median, ms | Note |\n|---|--:|---|")
    for tool in server.ask("tools/list", {})[1]["tools"]:
        call = {"name": tool["name"], "arguments": arguments.get(tool["name"], {})}
        result = server.ask("tools/call", call)[1]
        [median] = medians(30, lambda call=call: server.ask("tools/call", call)[0])
        note = "only its error was timed: " + result["content"][0]["text"][:40] if result["isError"] else ""
        print(f"| `{tool['name']}` | {median:.3f} | {note} |", flush=True)
    idle.communicate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=500_000)
    options = parser.parse_args()
    binary = (built_programs("release") / "broker").read_bytes()
    if os.geteuid() == 0:
        account = pwd.getpwnam("nobody")
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        top, program = Path(name), f"{name}/broker"
        Path(program).write_bytes(binary)
        os.chmod(program, 0o755)
        os.chdir(top)
        os.environ.update(HOME=name, DBUS_SYSTEM_BUS_ADDRESS=f"unix:path={top}/no-bus")
        (top / "work").mkdir()
        (top / "bin").mkdir()
        for tool, unpacked in [("traceroute", "traceroute.db"), ("smartctl", "smartctl")]:
            (top / "bin" / tool).symlink_to(DEBIAN_PROGRAMS / unpacked)
        # The peers are the system's programs: a launcher in front of them would add to their time.
        os.environ["PATH"] = os.environ["PATH"].replace(f"{DEBIAN_PROGRAMS}:", "") + f":{top}/bin"
        make_tree(top / "tree", options.files)
        os.sync()
        server = Server([program, "stdio", "--allow", "*", "--write", top / "work"])
        compare(program, server, top / "tree", options.files)
        time_each(server, top)
        server.process.communicate()


if __name__ == "__main__":
    main()
