"""Limits and filters that name the host tools in either spelling."""

import pytest

from harness import wait_for
from harness.client import Legacy


@pytest.mark.parametrize("limit", ["host/cpu/load-average", "host/cpu_load-average"])
@pytest.mark.parametrize("server, prefix", [("host", ""), (None, "host_")])
def test_a_tokens_limit_in_either_spelling_means_that_tool_and_no_other(own, server, prefix, limit):
    world = own()
    world.device.add("host", world.broker.program, "stdio")
    token = world.gateway.admin("token", "create", "--user", "alice", "--tool", limit)
    client = Legacy(world.ready("host").endpoint(server), token)
    assert client.names() == [prefix + "cpu_load-average"]
    assert "result" in client.call(prefix + "cpu_load-average")
    for other in ["memory_usage", "memory/usage"]:
        assert "error" in client.call(prefix + other)
    assert server is None or "result" in client.call("cpu/load-average")


def test_to_another_server_the_two_spellings_are_two_tools(world):
    before = len(world.client(Legacy).names())
    world.client(Legacy, "legacy").call("add", name="files_read")
    token = world.gateway.admin("token", "create", "--user", "alice", "--tool", "legacy/files/read")
    client = Legacy(world.endpoint("legacy"), token)
    wait_for(lambda: len(world.client(Legacy).names()) == before + 1)
    assert "result" in client.call("files/read")
    assert "Unknown tool" in client.call("files_read")["error"]["message"]


def test_a_rules_filter_with_slashes_means_the_same_tools(own):
    world = own()
    filters = {"tools.allow": ["cpu/*"], "tools.deny": ["cpu/list"]}
    world.device.add("host", world.broker.program, "stdio", **filters)
    client = world.ready("host").client(Legacy, "host")
    assert client.names() == ["cpu_load-average"]
    for separator in "/_":
        assert "result" in client.call(f"cpu{separator}load-average")
        for tool in [f"cpu{separator}list", f"memory{separator}usage"]:
            assert "policy doesn't allow" in client.call(tool)["error"]["message"]
