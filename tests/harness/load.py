"""Timing calls to tests/node/echo-server.js with wrk, for the benchmarks and the soak test."""

import contextlib
import itertools
import json
import shutil
import subprocess
from pathlib import Path

from harness import REPO, open_folder, program
from harness.client import META, MODERN, Modern

FIRST_IDS = itertools.count(1_000_000_000, 10_000_000)


@contextlib.contextmanager
def staged_echo_server():
    """A copy of the server's script that any account can read."""
    with open_folder() as folder:
        yield Path(shutil.copy(REPO / "tests/node/echo-server.js", folder))


def drive(client, connections, seconds, fill=0, tool="echo", shape="letters"):
    """Calls as `client` would. Returns the right results a second, and the median seconds for one."""
    headers, meta = {**client.headers, "Content-Type": "application/json"}, []
    if isinstance(client, Modern):
        headers |= {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": tool}
        meta = [',"_meta":' + json.dumps({META + "protocolVersion": MODERN, META + "clientCapabilities": {}})]
    command = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "60"]
    command += [f"-H{name}: {value}" for name, value in headers.items()]
    command += [
        "-s",
        REPO / "tests/bench/calls.lua",
        client.url,
        "--",
        str(next(FIRST_IDS)),
        tool,
        str(fill),
        shape,
        *meta,
    ]
    report = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert report["good"] and not report["bad"], f"{client.url} did not answer with results: {report}"
    return report["good"] / report["seconds"], report["median"]
