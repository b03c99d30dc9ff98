"""Real clients: MCP Inspector's CLI, directly and through sshd, and the Python SDK."""

import asyncio
import json
import platform
import shutil
from pathlib import Path

import mcp
import psutil
import pytest

from harness import ACCOUNT, TOOLS, program, wait_for
from harness.environment import DEBIAN_ROOT
from harness.stdio import AS_ACCOUNT, USER, hand_over, sh


@pytest.fixture
def inspector(broker):
    def inspector(server, method, *flags):
        config = broker.top / "inspector.json"
        command, *args = map(str, server)
        config.write_text(json.dumps({"mcpServers": {"host": {"command": command, "args": args}}}))
        cli = TOOLS / "node/node_modules/.bin/mcp-inspector"
        return json.loads(
            sh(
                cli,
                "--cli",
                "--config",
                config,
                "--server",
                "host",
                "--method",
                method,
                *flags,
                env=broker.env,
            )
        )

    return inspector


@pytest.fixture
def ssh(broker, work):
    """The ssh command for an sshd on loopback whose one key may only run `broker stdio`."""
    for name in ["host", "client"]:
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / name, env=None)
    port = broker.reserve_port()
    (work / "keys").write_text(f'restrict,command="broker stdio" {(work / "client.pub").read_text()}')
    (work / "known").write_text(f"[127.0.0.1]:{port} {(work / 'host.pub').read_text()}")
    # sshd runs unprivileged, and sees an account with a shell in place of the real one.
    (work / "passwd").write_text(f"app:x:{ACCOUNT.pw_uid}:{ACCOUNT.pw_gid}::{work}:/bin/sh\n")
    (work / "group").write_text(f"app:x:{ACCOUNT.pw_gid}:\n")
    (work / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {work}/host\nAuthorizedKeysFile {work}/keys\nPidFile none\n"
        f"StrictModes no\nPasswordAuthentication no\nSetEnv PATH={broker.program.parent}\n"
    )
    identity = Path(shutil.copy(work / "client", broker.top))
    hand_over(work)
    accounts = {
        "LD_PRELOAD": str(next(DEBIAN_ROOT.glob("usr/lib/*/libnss_wrapper.so"))),
        "NSS_WRAPPER_PASSWD": f"{work}/passwd",
        "NSS_WRAPPER_GROUP": f"{work}/group",
    }
    log = broker.top / "sshd.log"
    broker.launch([program("sshd"), "-D", "-e", "-f", work / "config"], env=accounts, log=log, **AS_ACCOUNT)
    wait_for(lambda: "listening" in log.read_text())
    options = ["-F", "none", "-oBatchMode=yes", "-oIdentityAgent=none", f"-oUserKnownHostsFile={work}/known"]
    return [program("ssh"), "-T", *options, "-i", identity, "-p", port, "app@127.0.0.1"]


def test_the_inspector_lists_and_calls_the_tools(broker, inspector, work):
    server = [broker.program, "stdio", *USER, "--write", work]
    assert len(inspector(server, "tools/list")["tools"]) == 37
    inspector(
        server,
        "tools/call",
        "--tool-name",
        "files_create",
        "--tool-arg",
        f"path={work}/note",
        "content=hello",
    )
    assert (work / "note").read_text() == "hello"


def test_the_inspector_does_so_through_sshd_with_a_forced_command(inspector, ssh, work):
    server = [*ssh, "touch", work / "ran"]
    assert len(inspector(server, "tools/list")["tools"]) == 37
    result = inspector(
        server, "tools/call", "--tool-name", "memory_usage", "--tool-arg", "human_readable=true"
    )
    assert result["structuredContent"]["total"] == psutil.virtual_memory().total
    assert not (work / "ran").exists()


def test_the_python_sdk_speaks_the_newest_revision_to_it(broker):
    async def talk():
        server = mcp.StdioServerParameters(command=str(broker.program), args=["stdio", *USER], env=broker.env)
        async with mcp.Client(server) as client:
            assert client.protocol_version == "2026-07-28"
            assert len((await client.list_tools()).tools) == 37
            assert (await client.call_tool("users_list", {})).structured_content["items"][0]["uid"] == 0
            assert len((await client.list_resource_templates()).resource_templates) == 6
            assert (await client.read_resource("system://hostname")).contents[0].text == platform.node()

    asyncio.run(talk())
