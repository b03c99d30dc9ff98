"""The official clients, each with real servers of both eras."""

import asyncio
import json
import subprocess
from pathlib import Path

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from harness import TOOLS
from harness.stack import bearer

EVERYTHING = TOOLS / "node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
# For each endpoint: tool, arguments, and what its result contains.
WORK = {
    "everything": [
        ("trigger-long-running-operation", {"duration": 0.2, "steps": 2}, "completed"),
        ("trigger-sampling-request", {"prompt": "Hello"}, "from the client"),
    ],
    "scenarios": [
        ("test_tool_with_progress", {}, "Done"),
        ("test_input_required_result_sampling", {}, "from the client"),
    ],
    "sums": [("add", {"a": 40, "b": 2}, "42")],
    None: [
        ("sums_add", {"a": 1, "b": 2}, "3"),
        ("everything_trigger-sampling-request", {"prompt": "Hi"}, "from the client"),
    ],
}


@pytest.fixture(scope="module")
def real(world, node_dir):
    world.node("everything", EVERYTHING, "stdio")
    world.node("scenarios", node_dir / "scenario-server.js", "modern")
    world.python("sums", Path(__file__).with_name("sdk_server.py"))
    return world.ready("everything", "scenarios", "sums")


def check(reports, version):
    for calls, report in zip(WORK.values(), reports, strict=True):
        assert report["version"] == version and report["progress"] > 0
        for (tool, _, expected), result in zip(calls, report["results"], strict=True):
            assert tool in report["tools"] and expected in result


@pytest.mark.parametrize("major, version", [("1", "2025-11-25"), ("2", "2026-07-28")])
def test_the_typescript_client_lists_calls_samples_and_sees_progress(real, node_dir, major, version):
    jobs = [
        {
            "url": real.endpoint(server),
            "calls": [{"name": tool, "arguments": given} for tool, given, _ in calls],
        }
        for server, calls in WORK.items()
    ]
    command = ["node", node_dir / "gateway-client.js", major, json.dumps(jobs)]
    client = real.broker.launch(command, env={"TOKEN": real.token}, stdout=subprocess.PIPE)
    check(json.loads(client.communicate(timeout=120)[0]), version)


@pytest.mark.parametrize("mode, version", [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_python_client_lists_calls_samples_and_sees_progress(real, mode, version):
    async def sample(context, params):
        content = mcp.types.TextContent(type="text", text="from the client")
        return mcp.types.CreateMessageResult(model="none", role="assistant", content=content)

    async def work(server, calls):
        report = {"progress": 0}

        async def progressed(*_):
            report["progress"] += 1

        async with httpx2.AsyncClient(headers=bearer(real.token), trust_env=False, timeout=60) as http:
            transport = streamable_http_client(real.endpoint(server), http_client=http)
            async with mcp.Client(transport, mode=mode, sampling_callback=sample) as client:
                tools = [tool.name for tool in (await client.list_tools()).tools]
                results = [
                    await client.call_tool(tool, given, progress_callback=progressed)
                    for tool, given, _ in calls
                ]
                results = [str(result.content) for result in results]
                return {**report, "version": client.protocol_version, "tools": tools, "results": results}

    check([asyncio.run(work(server, calls)) for server, calls in WORK.items()], version)
