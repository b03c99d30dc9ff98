"""Published servers, from a cold cache, in the default sandbox."""

import itertools
import json
import os
import shutil
import subprocess

import pytest

from harness import TOOLS
from harness.environment import DEBIAN_PROGRAMS, DEBIAN_ROOT
from harness.published import FILESYSTEM, GIT, MEMORY, PINNING, TIME

NPM = "@modelcontextprotocol/server-"


class Client:
    def __init__(self, owner, server):
        self.tunnel, self.server, self.ids = owner.tunnel, server["name"], itertools.count()
        about = {"name": "test", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=about)
        self.tunnel.call(self.server, {"jsonrpc": "2.0", "method": "notifications/initialized"})

    def request(self, method, **params):
        number = next(self.ids)
        self.tunnel.call(self.server, {"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        while (reply := self.tunnel.next("mcp_frame", 240)["frame"]).get("id") != number:
            pass
        return reply.get("result") or {"isError": True, "content": [{"text": reply["error"]["message"]}]}

    def works(self, tool, **arguments):
        result = self.request("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def fails(self, tool, **arguments):
        result = self.request("tools/call", name=tool, arguments=arguments)
        assert result.get("isError"), result
        return result["content"][0]["text"]


def start(owner, *command, env=None, **rule):
    server = owner.daemon.allow("real", *command, env={**PINNING, **(env or {})}, **rule)
    owner.serve(server)
    return Client(owner, server)


def test_memory_by_npx_from_a_node_under_the_home_folder(owner):
    owner.daemon.broker.env["BROKER_LANDLOCK_ABI"] = "2"
    node = owner.home / ".nvm/versions/node/v22"
    (node / "bin").mkdir(parents=True)
    shutil.copy(TOOLS / "conda/bin/node", node / "bin")
    shutil.copytree(TOOLS / "conda/lib/node_modules/npm", node / "lib/node_modules/npm")
    for library in (TOOLS / "conda/lib").glob("*.so*"):
        shutil.copy(library, node / "lib", follow_symlinks=False)
    (node / "bin/npx").symlink_to("../lib/node_modules/npm/bin/npx-cli.js")
    owner.daemon.broker.env["PATH"] = "/nonexistent"
    client = start(owner, "npx", "-y", MEMORY, path=[node / "bin"], env={"OPENSSL_CONF": "/dev/null"})
    client.works("create_entities", entities=[{"name": "kept", "entityType": "t", "observations": []}])
    assert "kept" in client.works("read_graph")


def test_filesystem_by_npx_with_no_host_but_its_registry(owner):
    client = start(owner, "npx", "-y", FILESYSTEM, owner.elsewhere, write=[owner.elsewhere], hosts=[])
    client.works("write_file", path=f"{owner.elsewhere}/note", content="hello")
    assert "note" in client.works("list_directory", path=str(owner.elsewhere))


def test_time_by_uvx_with_no_host_but_its_registry(owner):
    owner.daemon.broker.env["BROKER_LANDLOCK_ABI"] = "2"
    client = start(owner, "uvx", TIME, hosts=[])
    assert json.loads(client.works("get_current_time", timezone="Asia/Tokyo"))["datetime"].endswith("+09:00")


@pytest.mark.parametrize("command", [["npx", "-y", MEMORY], ["uvx", TIME]], ids=["npx", "uvx"])
def test_without_a_network_a_launcher_runs_the_package_that_it_has(daemon, command):
    daemon.allow("real", *command, env=PINNING)
    daemon.broker.run("ctl", "server", "test", "real")
    daemon.allow("real", *command, env=PINNING, network=False)
    daemon.broker.run("ctl", "server", "test", "real", "--timeout", 40)


def test_npx_with_the_first_landlock(daemon):
    """uvx can't run there: it moves files between folders, which the first Landlock always refuses."""
    daemon.allow("real", "npx", "-y", MEMORY, env=PINNING, sandbox="basic")
    daemon.broker.run("ctl", "server", "test", "real", env={"BROKER_LANDLOCK_ABI": "1"})


def test_git_by_uvx(owner):
    repository = owner.write("project/file").parent
    subprocess.run(["git", "init", "-q", repository], check=True)
    git = {"path": [TOOLS / "conda/bin", DEBIAN_PROGRAMS], "read": [DEBIAN_ROOT]}
    client = start(owner, "uvx", GIT, "--repository", repository, write=[repository], **git)
    client.works("git_add", repo_path=str(repository), files=["file"])
    assert "new file" in client.works("git_status", repo_path=str(repository))


def test_filesystem_with_a_home_folder_edits_documents_and_nothing_that_runs_or_signs_in(owner, abi):
    home, broker = owner.home, owner.daemon.broker
    note, key, profile = owner.write("notes/a.txt", "old"), owner.write(".ssh/id"), owner.write("dotfiles/rc")
    (home / ".bashrc").symlink_to(profile)
    (home / "keys").symlink_to(key.parent)
    (home / "notes/to-key").symlink_to(key)
    os.link(key, home / "copy-of-key")
    token, policy = owner.write(broker.home / "config.toml", "# x"), broker.home / "policy.toml"
    client = start(owner, TOOLS / "node/node_modules/.bin/mcp-server-filesystem", home, write=["~"])

    client.works("edit_file", path=str(note), edits=[{"oldText": "old", "newText": "new"}])
    assert note.read_text() == "new"
    # This server lists every folder on the way to a new file.
    client.works("write_file", path=f"{home}/notes/b.txt", content="made")
    for content in ["made", "replaced"]:
        client.works("write_file", path=f"{home}/todo.txt", content=content)
    assert "todo.txt" in client.works("list_directory", path=str(home))
    for path in [key.parent, broker.home / "logs"]:
        assert "EACCES" in client.fails("list_directory", path=str(path))

    for path in [key, token, home / "keys/id", home / "notes/to-key", home / "copy-of-key"]:
        assert "EACCES" in client.fails("read_text_file", path=str(path))
    for path in [policy, home / ".bashrc", profile, home / ".zshenv", home / ".ssh/authorized_keys"]:
        assert "EACCES" in client.fails("write_file", path=str(path), content="x = 1")
    for path in [key.parent, key, broker.home, policy, profile.parent]:
        client.fails("move_file", source=str(path), destination=f"{home}/notes/taken")
    client.fails("move_file", source=str(note), destination=f"{home}/.profile")
    assert profile.read_text() == "x" and "x = 1" not in policy.read_text()


@pytest.fixture
def everything():
    return ["node", TOOLS / f"node/node_modules/{NPM}everything/dist/index.js", "stdio"]


def test_the_tool_filter_holds_for_listings_and_calls_and_logs_each_call(owner, abi, everything):
    client = start(owner, *everything, tools={"allow": ["echo", "get-*"], "deny": ["get-env"]})
    names = [tool["name"] for tool in client.request("tools/list")["tools"]]
    assert "get-sum" in names and "get-env" not in names
    assert all(name == "echo" or name.startswith("get-") for name in names)
    assert "argument-value" in client.works("echo", message="argument-value")
    assert "policy doesn't allow" in client.fails("get-env")
    assert client.request("resources/list")["resources"] == client.request("prompts/list")["prompts"] == []

    owner.daemon.process.terminate()
    owner.daemon.process.wait(30)
    calls = [
        (record["tool"], record["outcome"])
        for record in owner.daemon.audit("calls")
        if record["event"] == "call"
    ]
    assert calls == [("echo", "ok"), ("get-env", "refused")]
    assert "argument-value" not in owner.daemon.log("audit") + owner.daemon.log("calls")
