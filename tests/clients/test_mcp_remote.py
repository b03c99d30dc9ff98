"""`broker connect` gets through to each odd server that mcp-remote gets through to."""

import json
import subprocess
import threading

import pytest

from connect import odd_servers
from connect.peers import GREETING, Server, web
from harness import wait_for
from harness.processes import kill_family

pytestmark = pytest.mark.long


def gets_through(broker, command, kind):
    """Whether the bridge that `command(url)` starts makes a call before the server's upset, and after."""
    server = kind(lambda route: broker.enter_context(Server(route)))
    home = broker.top / str(server.server.server_port)
    home.mkdir()
    pages, browser = home / "pages", home / "xdg-open"
    pages.touch()
    browser.write_text(f'#!/bin/sh\nprintf "%s\\n" "$1" >>{pages}\n')
    browser.chmod(0o755)
    env = {"HOME": str(home), "BROWSER": str(browser), "PATH": f"{home}:{broker.env['PATH']}"}
    bridge = broker.launch(command(server.url), env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    messages, visited = [], set()
    threading.Thread(target=lambda: messages.extend(map(json.loads, bridge.stdout)), daemon=True).start()

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=bridge.stdin, flush=True)

    def succeeds(id, method, params):
        def answer():
            for page in set(pages.read_text().split()) - visited:
                visited.add(page)
                web.get(page)
            ended = bridge.poll() is not None and {"error": "it exited"}
            return next((message for message in messages if message.get("id") == id), ended)

        send(id=id, method=method, params=params)
        try:
            return "result" in wait_for(answer, 30)
        except (AssertionError, TimeoutError):
            return False

    try:
        if not succeeds(1, "initialize", GREETING):
            return False
        send(method="notifications/initialized")
        if not succeeds(2, "tools/call", {"name": "echo"}):
            return False
        server.upset()
        return succeeds(3, "tools/call", {"name": "echo"})
    finally:
        kill_family(bridge)


@pytest.mark.parametrize("kind", odd_servers.ALL)
def test_broker_gets_through_wherever_mcp_remote_does(broker, packages, kind):
    theirs = gets_through(broker, lambda url: ["node", packages / "mcp-remote/dist/proxy.js", url], kind)
    ours = gets_through(broker, lambda url: [broker.program, "connect", url], kind)
    print(f"{kind.__name__}: mcp-remote {theirs}, broker {ours}")
    assert ours


def test_the_comparison_is_fair_to_mcp_remote(broker, packages):
    command = lambda url: ["node", packages / "mcp-remote/dist/proxy.js", url]  # noqa: E731
    assert gets_through(broker, command, odd_servers.Odd)
