"""What people do, in a real browser, with real clients and a real device."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from accounts.people import PASSWORD, OAuthClient, accepts
from connect.peers import Bridge
from harness import TOOLS, open_folder, wait_for
from harness.client import Legacy, value
from harness.stack import Gateway
from harness.world import PYTHON

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>'


@pytest.fixture
def page(chromium):
    chromium.fresh()
    yield chromium
    assert chromium.complaints() == []


def sign_in(page, name):
    page.fill("Name", name)
    page.fill("Password", PASSWORD)
    page.press("Sign in")


def consent_to_files(page, url):
    page.open(url)
    sign_in(page, "alice")
    assert re.fullmatch(r"(127\.0\.0\.1|localhost):\d+", page.read("#redirect-host"))
    asked = page.read("main")
    page.uncheck("mail")
    page.press("Allow")
    return asked


@pytest.mark.parametrize("sdk", ["TypeScript 1", "TypeScript 2", "Python"])
def test_an_official_client_gets_from_a_bare_url_to_a_call(broker, node_dir, world, page, sdk):
    language, *generation = sdk.split()
    program = ["node", node_dir / "accounts/oauth-client.js", *generation]
    if language == "Python":
        program = [sys.executable, Path(__file__).with_name("oauth_client.py")]
    client = broker.launch([*program, world.endpoint(), "files_echo"], stdout=subprocess.PIPE, text=True)
    assert f"{language} client" in consent_to_files(page, client.stdout.readline().strip())
    seen = json.loads(client.stdout.readline())
    assert json.loads(seen["text"]) == {"text": "hello"}
    assert {name.split("_")[0] for name in seen["tools"]} == {"files"}


def test_broker_connect_gets_from_a_bare_url_to_a_call(broker, world, page):
    opener, opened = broker.top / "opener", broker.top / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" >{opened}.new && mv {opened}.new {opened}\n')
    opener.chmod(0o755)
    bridge = Bridge(broker, world.endpoint(), env={"BROWSER": str(opener)})
    info = {"name": "test", "version": "1"}
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}
    bridge.send(id=0, method="initialize", params=greeting)
    wait_for(opened.exists, 60)
    consent_to_files(page, opened.read_text().strip())
    assert "result" in bridge.expect(id=0)
    bridge.send(method="notifications/initialized")
    assert value(bridge.call("files_echo", text="hello")) == {"text": "hello"}
    assert "error" in bridge.call("mail_echo")


def test_from_first_start_to_a_call_its_audit_row_and_revocation(broker, page):
    gateway = Gateway(broker)
    first_link = re.search(r"http\S+/link\S+", gateway.log.read_text())[0]
    page.open(first_link)
    page.fill("Name", "admin")
    page.fill("Password", PASSWORD)
    page.press("Create account")
    page.see(f"broker ctl login --backend {gateway.url}")
    assert page.open(first_link) == 404

    said = broker.top / "login.log"
    command = ["ctl", "login", "--backend", gateway.url, "--no-open", "--device-label", "laptop"]
    login = broker.start(*command, log=said)
    confirmation = wait_for(lambda: re.search(r"http\S+/device\?code=([A-Z-]{9})", said.read_text()), 60)
    page.open(confirmation[0])
    assert page.read(".user-code") == confirmation[1]
    page.press("Confirm")
    assert login.wait(60) == 0, said.read_text()
    broker.start("run")
    page.see("Online")

    # The request, and then the server's state, appear on the open page.
    page.press("Servers")
    programs = broker.enter_context(open_folder())
    puppet = shutil.copy(Path(__file__).parents[1] / "harness/puppet.py", programs)
    grants = ["--read", programs, "--read", TOOLS / "conda"]
    broker.run("ctl", "server", "add", "notes", *grants, "--", PYTHON, puppet, "legacy")
    page.see("Waiting for your approval")
    page.press("Approve")
    page.see("Ready")

    page.press("use a token")
    page.fill("Label", "my editor")
    page.press("Create token")
    token = page.read("#token code")
    client = Legacy(f"{gateway.url}/mcp", token)
    assert value(client.call("notes_echo", text="private")) == {"text": "private"}
    stream = client.listen()

    wait_for(lambda: page.open(f"{gateway.url}/audit?q=echo") and "my editor" in page.read("main"))
    assert re.search(r"admin.*my editor.*echo.*notes.*laptop.*ok.* m?s", page.read("tbody tr"), re.S)
    assert "private" not in page.read("main")

    page.press("Clients")
    page.press("Revoke my editor")
    assert stream.rest() == [] and not accepts(client.url, token)
    page.press("Devices")
    page.press("Remove")
    page.see("Connect your first device")
    state = broker.home / "state.json"
    wait_for(lambda: json.loads(state.read_text())["connection_state"] == "needs_reauth")


def test_a_tool_can_be_tried_and_text_from_others_stays_text(world, page):
    world.gateway.request_server(world.device.key, "odd", MARKUP, MARKUP)
    world.client(Legacy, "mail").call("add", name=MARKUP)
    page.open(world.url + world.alice.server_path("mail"))
    sign_in(page, "alice")
    page.see(MARKUP)
    page.open(f"{world.url}{world.alice.server_path('files')}/try?tool=echo")
    page.fill("Arguments", json.dumps({"text": "</textarea></pre>" + MARKUP}))
    page.press("Call")
    assert json.loads(page.read("#result")) == {"text": "</textarea></pre>" + MARKUP}

    page.open(world.url + world.alice.server_path("odd"))
    page.see("Refused by device")
    page.see("broker ctl server approve odd")
    page.see(MARKUP)
    page.open(world.url + OAuthClient(world.url, client_name=MARKUP).page())
    page.see(MARKUP)

    page.look(360, 740, "dark")
    for path in ["/", "/devices", "/clients", "/clients/token", "/audit", world.alice.server_path("odd")]:
        assert page.open(world.url + path) == 200
        assert not page.overflows(), path
