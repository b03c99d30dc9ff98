"""The official conformance suite's server scenarios, through gateway, tunneld and spawner."""

import json
import re
import subprocess

import pytest

from harness import TOOLS
from harness.client import Modern

SUITE = TOOLS / "node/node_modules/@modelcontextprotocol/conformance/dist/index.js"


class Suite:
    """It reaches the gateway through a proxy that adds the token, and leaves its reports in `folder`."""

    def __init__(self, world, node_dir, folder):
        proxy = ["node", node_dir / "bearer-proxy.js", world.url.rsplit(":", 1)[1]]
        process = world.broker.launch(proxy, env={"TOKEN": world.token}, stdout=subprocess.PIPE)
        self.port, self.folder, self.output = int(process.stdout.readline()), folder, ""

    def run(self, *args):
        command = ["node", SUITE, *args]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, timeout=280).stdout

    def test(self, server, *args):
        url = f"http://127.0.0.1:{self.port}/mcp/{server}"
        self.output += self.run("server", "--url", url, "--output-dir", self.folder, *args)

    def faults(self, scenarios):
        faults = {}
        for scenario in scenarios:
            [report] = self.folder.glob(f"server-{scenario}-2*/checks.json")
            checks = json.loads(report.read_text())
            assert checks, self.output
            faults |= {
                f"{scenario}: {check['id']}": check.get("errorMessage")
                for check in checks
                if check["status"] in ("FAILURE", "WARNING")
            }
        return faults


@pytest.mark.parametrize("era, revision, count", [("legacy", "2025-11-25", 30), ("modern", "2026-07-28", 37)])
def test_every_required_server_scenario_passes(world, node_dir, tmp_path, era, revision, count):
    name = f"scenarios-{era}"
    world.node(name, node_dir / "scenario-server.js", era)
    suite = Suite(world.ready(name), node_dir, tmp_path)
    listed = suite.run("list", "--requirements", revision)
    required = re.findall(r"- (\S+)", listed.split("Server scenarios")[1].split("\n\n")[0])
    assert len(required) == count
    # One check comes as a new client and waits only 600 ms, in which a busy machine can't start Node.
    hasty = world.client(Modern, name, capabilities={"elicitation": {}}, name="conformance-client")
    assert "result" in hasty.call("test_simple_text")
    suite.test(name, "--requirements", revision)
    assert suite.faults(required) == {}
