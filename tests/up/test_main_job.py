"""The main job: official clients reach a real server through gateway, tunnel and spawner."""

import asyncio
import json
import re
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from harness import TOOLS, running, wait_for
from harness.backend import all_end, write_policy
from harness.published import CUTOFF, EVERYTHING
from harness.stack import Device, Gateway, bearer, web
from harness.stdio import AS_ACCOUNT, hand_over
from harness.tls import Authority

NPM = "@modelcontextprotocol/server-"
CALLS = [
    {"name": "everything_get-sum", "arguments": {"a": 40, "b": 2}},
    {"name": "everything_trigger-long-running-operation", "arguments": {"duration": 0.4, "steps": 4}},
]


def up(broker, *args, **options):
    process = broker.start(
        "up", "--json", "--listen", "127.0.0.1:0", *args, stdout=subprocess.PIPE, **options
    )
    return process, json.loads(process.stdout.readline())


def with_python(url, token, calls=(), trust=True):
    async def work():
        progress = []

        async def progressed(*step):
            progress.append(step)

        async with httpx2.AsyncClient(
            headers=bearer(token), trust_env=False, timeout=60, verify=trust
        ) as http:
            async with mcp.Client(streamable_http_client(url, http_client=http)) as client:
                tools = [tool.name for tool in (await client.list_tools()).tools]
                results = [
                    str(await client.call_tool(**call, progress_callback=progressed)) for call in calls
                ]
        return {"tools": tools, "results": results, "progress": len(progress)}

    return asyncio.run(work())


def both_clients_work(broker, node_dir, url, token, authority=None):
    env = {"TOKEN": token, **({"NODE_EXTRA_CA_CERTS": str(authority)} if authority else {})}
    command = ["node", node_dir / "gateway-client.js", "1", json.dumps([{"url": url, "calls": CALLS}])]
    (typescript,) = json.loads(broker.launch(command, env=env, stdout=subprocess.PIPE).communicate()[0])
    for report in [typescript, with_python(url, token, CALLS, ssl.create_default_context(cafile=authority))]:
        assert "everything_echo" in report["tools"] and report["progress"] >= 3
        assert "42" in report["results"][0] and "completed" in report["results"][1]


def test_the_readmes_command_serves_both_official_clients_and_ctrl_c_ends_it_all(broker, node_dir):
    process, served = up(broker, "--env", f"NPM_CONFIG_BEFORE={CUTOFF}", "--", "npx", "-y", EVERYTHING)
    both_clients_work(broker, node_dir, served["url"], served["token"])
    assert web.post(served["url"], json={}).status_code == 401
    family = process.children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0 and not any(map(running, family))
    assert not (broker.home / "policy.toml").exists()


def test_the_same_over_wss(broker, node_dir):
    authority = Authority(broker.top)
    gateway = Gateway(broker, "--auto-approve", pem=authority.issue())
    token, device = gateway.add_user("ada"), Device(broker, gateway, "ada")
    wait_for(lambda: "BROKER_CA_FILE" in device.log.read_text())
    (broker.home / "network.toml").write_text(f'BROKER_CA_FILE = "{authority.file}"')
    device.add("everything", "node", TOOLS / f"node/node_modules/{NPM}everything/dist/index.js")
    gateway.ready(token, "everything")
    both_clients_work(broker, node_dir, f"{gateway.url}/mcp", token, authority.file)


@pytest.mark.parametrize("who", ["as started", "an ordinary account"])
def test_a_bare_up_serves_host_tools_and_keeps_its_token(broker, who):
    account = AS_ACCOUNT if who == "an ordinary account" and hand_over(broker.top) else {}
    del broker.env["BROKER_HOME"]
    process, first = up(broker, **account)
    report = with_python(first["url"], first["token"], [{"name": "host_memory_usage", "arguments": {}}])
    assert "Mem" in report["results"][0] and not [tool for tool in report["tools"] if "files" in tool]
    assert "[servers.host]" in (broker.top / ".config/broker/policy.toml").read_text()

    family = process.children(recursive=True)
    # Under root the servers' homes are outside the test's folder.
    (server,) = [member for member in family if "stdio" in member.cmdline()]
    broker.callback(shutil.rmtree, Path(server.cwd()).parent, ignore_errors=True)
    process.kill()
    all_end(family)
    process = broker.start("up", "--listen", "127.0.0.1:0", stdout=subprocess.PIPE, text=True, **account)
    said = ""
    while "Ctrl-C" not in said:
        said += process.stdout.readline()
        assert process.poll() is None
    assert "broker ctl client add" in said and first["token"] not in said
    assert Path(re.search(r"bearer token in (.+/client-token)\.", said)[1]).read_text() == first["token"]


def test_the_gateway_is_confined_and_parts_that_die_come_back(broker):
    process, served = up(broker)

    def serves():
        status = served["url"].replace("/mcp", "/api/v1/status")
        try:
            return [
                server["state"]
                for server in web.get(status, headers=bearer(served["token"])).json()["servers"]
            ]
        except Exception:
            return None

    (gateway,) = [child for child in process.children() if "up-gateway" in child.cmdline()]
    facts = open(f"/proc/{gateway.pid}/status").read()
    assert "Seccomp:\t2" in facts and f"CapEff:\t{0:016}" in facts
    for child in process.children():
        child.kill()
    write_policy(broker, {name: {"command": "broker", "args": ["stdio"]} for name in ["one", "two"]})
    wait_for(lambda: serves() == ["ready", "ready"], 60)


def test_a_folder_in_the_command_is_granted_and_read_keeps_it_read_only(broker):
    notes = broker.top / "notes"
    notes.mkdir()
    server = [TOOLS / "node/node_modules/.bin/mcp-server-filesystem", hand_over(notes)]
    write = [{"name": "files_write_file", "arguments": {"path": str(notes / "a"), "content": "x"}}]
    for options, writes in [(["--read", notes], False), ([], True)]:
        process, served = up(broker, "--name", "files", *options, "--", *server)
        with_python(served["url"], served["token"], write)
        assert (notes / "a").exists() == writes
        process.terminate()
        process.wait(30)


def test_what_keeps_it_from_serving_is_said_with_its_fix(broker):
    def fault(*args):
        done = broker.run("up", *args, check=False)
        assert done.returncode == 1 and not done.stdout
        return done.stderr

    anywhere = ["--listen", "127.0.0.1:0", "--"]
    (broker.top / "data").write_text("x")
    assert "no-such-program was not found" in fault(*anywhere, "no-such-program")
    data = shlex.quote(f"{broker.top}/data")
    assert f"option --read {data}" in fault(*anywhere, "sh", "-c", f"exec cat {data}")
    assert "broker gateway serve" in fault("--listen", "0.0.0.0:7878")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--listen" in fault("--listen", f"127.0.0.1:{taken.getsockname()[1]}")


def test_it_serves_whatever_the_settings_of_another_backend_say(broker):
    (broker.home / "config.toml").write_text("backend_url = ")
    _, served = up(broker)
    assert "host_memory_usage" in with_python(served["url"], served["token"])["tools"]
