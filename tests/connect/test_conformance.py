"""The MCP conformance suite's required client scenarios."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import TOOLS

SUITE = TOOLS / "node/node_modules/@modelcontextprotocol/conformance"
# In these the client passes by giving up, so it must give up for the right reason.
REFUSALS = {
    "auth/scope-retry-limit": "insufficient_scope",
    "auth/resource-mismatch": "a token that is meant for",
    "auth/iss-supported-missing": "doesn't come from",
    "auth/iss-wrong-issuer": "doesn't come from",
    "auth/iss-unexpected": "doesn't come from",
    "auth/iss-normalized": "doesn't come from",
    "auth/metadata-issuer-mismatch": "names the issuer",
}


def conformance(broker, node_dir, *args, env=None):
    command = ["node", "--import", node_dir / "connect/loopback.js", SUITE / "dist/index.js", *args]
    process = broker.launch(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return process.communicate(timeout=200)[0]


def run(broker, node_dir, scenarios, *selection):
    """Returns the faults in each of `scenarios`."""
    results = broker.top / f"results-{len(broker.launched)}"
    driver = (
        f"{sys.executable} -S {Path(__file__).with_name('conformance_driver.py')} {broker.program} {results}"
    )
    options = ["--command", driver, "--output-dir", results, "--timeout", "120000", *selection]
    output = conformance(broker, node_dir, "client", *options, env={"REQUIRED": " ".join(scenarios)})
    assert set(re.findall(r"^bound (\S+)", output, re.MULTILINE)) == {"127.0.0.1"}, output

    def faults(scenario):
        [folder] = results.glob(f"{scenario}-2???-*")
        checks, log = json.loads((folder / "checks.json").read_text()), (folder / "stderr.txt").read_text()
        found = {c["id"]: c.get("errorMessage") for c in checks if c["status"] in ("FAILURE", "WARNING")}
        errors = [line for line in log.splitlines() if not line.startswith("broker connect:")]
        expected = REFUSALS[scenario] in "".join(errors) if scenario in REFUSALS else not errors
        passed = any(check["status"] == "SUCCESS" for check in checks)
        return found if expected and passed else {**found, "client": log}

    return {scenario: faults(scenario) for scenario in scenarios}


@pytest.mark.parametrize(("revision", "count"), [("2025-11-25", 18), ("2026-07-28", 32)])
def test_every_required_client_scenario_passes(broker, node_dir, revision, count):
    listing = conformance(broker, node_dir, "list", "--requirements", revision)
    scenarios = re.findall(r"- (\S+)", listing.split("Client scenarios")[1].split("\n\n")[0])
    assert len(scenarios) == count
    faults = run(broker, node_dir, scenarios, "--requirements", revision)
    # This scenario allows a reconnection 200 ms of delay, which the others' load alone can use up.
    for _ in range(5):
        if list(faults.get("sse-retry", {})) == ["client-sse-retry-timing"]:
            faults |= run(
                broker, node_dir, ["sse-retry"], "--scenario", "sse-retry", "--spec-version", revision
            )
    assert {scenario: found for scenario, found in faults.items() if found} == {}
