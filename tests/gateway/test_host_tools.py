"""Limits and filters that name the host tools in either spelling."""

import pytest

from harness import wait_for
from harness.client import Legacy


@pytest.mark.parametrize("server, prefix", [("host", ""), (None, "host_")])
def test_a_tokens_limit_with_the_slash_means_that_tool_and_no_other(own, server, prefix):
    world = own()
    world.device.add("host", world.broker.program, "stdio")
    token = world.gateway.admin("token", "create", "--user", "alice", "--tool", "host/cpu/load-average")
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
