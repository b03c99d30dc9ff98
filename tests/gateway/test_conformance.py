"""The official conformance suite's server scenarios, through gateway, tunneld and spawner."""

import json
import re
import subprocess

import pytest

from harness import TOOLS

SUITE = TOOLS / "node/node_modules/@modelcontextprotocol/conformance/dist/index.js"


@pytest.mark.parametrize("era, revision, count", [("legacy", "2025-11-25", 30), ("modern", "2026-07-28", 37)])
def test_every_required_server_scenario_passes(world, node_dir, tmp_path, era, revision, count):
    name = f"scenarios-{era}"
    world.node(name, node_dir / "scenario-server.js", era)
    world.ready(name)
    proxy = ["node", node_dir / "bearer-proxy.js", world.url.rsplit(":", 1)[1]]
    port = int(
        world.broker.launch(proxy, env={"TOKEN": world.token}, stdout=subprocess.PIPE).stdout.readline()
    )

    def suite(*args):
        command = ["node", SUITE, *args, "--requirements", revision]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=280).stdout

    required = re.findall(r"- (\S+)", suite("list").split("Server scenarios")[1].split("\n\n")[0])
    output = suite("server", "--url", f"http://127.0.0.1:{port}/mcp/{name}", "--output-dir", tmp_path)
    assert len(required) == count
    faults = {}
    for scenario in required:
        [report] = tmp_path.glob(f"server-{scenario}-2*/checks.json")
        checks = json.loads(report.read_text())
        assert checks, output
        faults |= {
            f"{scenario}: {check['id']}": check.get("errorMessage")
            for check in checks
            if check["status"] in ("FAILURE", "WARNING")
        }
    assert faults == {}
