"""The SDK's client, of either era, through the bridge to the SDKs' servers on each transport."""

import json
import subprocess

import pytest

from connect.peers import MODERN, start_node
from harness import TOOLS, Broker, wait_for

EVERYTHING = TOOLS / "node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"


@pytest.fixture(scope="module")
def urls(binaries, node_dir):
    with Broker(binaries) as host:
        yield {
            "2024": start_node(host, node_dir, EVERYTHING, "sse") + "/sse",
            "2025": start_node(host, node_dir, EVERYTHING, "streamableHttp") + "/mcp",
            "2026": start_node(host, node_dir, node_dir / "connect/modern.js") + "/mcp",
        }


@pytest.mark.parametrize("server", ["2024", "2025", "2026"])
@pytest.mark.parametrize(("era", "version"), [("legacy", "2025-11-25"), ("modern", "2026-07-28")])
def test_a_client_of_either_era_lists_and_calls(broker, node_dir, urls, server, era, version):
    command = ["node", node_dir / "connect/sdk-client.js", broker.program, urls[server], era]
    seen = json.loads(broker.launch(command, stdout=subprocess.PIPE).communicate(timeout=90)[0])
    assert (seen["version"], seen["text"]) == (version, "Echo: héllo ✓")
    assert "echo" in seen["tools"]


@pytest.mark.parametrize("server", ["2024", "2025"])
def test_the_servers_requests_and_progress_reach_the_client(connect, urls, server):
    bridge = connect(urls[server]).open(capabilities={"sampling": {}})
    wait_for(lambda: "trigger-sampling-request" in json.dumps(bridge.ask("tools/list")))
    call = bridge.begin("trigger-sampling-request", prompt="hello")
    sample = {"model": "m", "role": "assistant", "content": {"type": "text", "text": "sampled"}}
    bridge.send(id=bridge.expect(method="sampling/createMessage")["id"], result=sample)
    assert "sampled" in bridge.expect(id=call)["result"]["content"][0]["text"]

    bridge.call("trigger-long-running-operation", {"progressToken": 7}, duration=0.02, steps=2)
    assert bridge.expect(method="notifications/progress")["params"]["progressToken"] == 7


def test_a_tool_with_mirrored_arguments_can_be_called_without_listing(connect, urls):
    answer = connect(urls["2026"]).call("echo", MODERN, message=" é\n")
    assert answer["result"]["content"][0]["text"] == "Echo:  é\n"
