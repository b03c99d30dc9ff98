"""After an upgrade, `broker connect` needs no new login and no new key."""

import base64
import itertools
import json
import re

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from connect.keychain import start_keychain
from connect.peers import Bridge, Legacy
from formats.machine import AGENT
from formats.samples import SAMPLES, restore

# What the recorded logins hold.
ACCESS_TOKEN, REFRESH_TOKEN = "s3cret-0", "s3cret-1"


def connect(machine, url, *options):
    return Bridge(machine.broker, url, "--no-open", *options, env=machine.network).open()


def test_an_oauth_login_is_used_as_it_is_until_logout(machine):
    restore(machine, "oauth", machine.home)
    provider = machine.oauth_server("lasting.example")
    provider.access[ACCESS_TOKEN] = ["read"]
    assert "result" in connect(machine, provider.url).call("echo")
    assert {request.path for request in provider.server.seen} == {"/mcp"}
    assert "Deleted" in machine.broker.run("connect", "logout", provider.url).stdout


def test_an_oauth_login_that_has_run_out_is_refreshed_without_a_browser(machine):
    restore(machine, "oauth", machine.home)
    provider = machine.oauth_server("expiring.example")
    provider.refresh[REFRESH_TOKEN] = ["read"]
    provider.serial = itertools.count(2)
    assert "result" in connect(machine, provider.url).call("echo")
    [grant] = provider.server.requests(path="/token")
    assert (grant.form["refresh_token"], grant.form["client_id"]) == (REFRESH_TOKEN, "registered")
    assert provider.server.requests(path="/register") == provider.server.requests(path="/authorize") == []


def from_base64(text):
    return base64.urlsafe_b64decode(text + "==")


@pytest.mark.parametrize("sample", ["aauth-key-file", "aauth-keychain"])
def test_an_aauth_agent_signs_with_the_key_that_it_published(machine, node_dir, sample):
    restore(machine, sample, machine.top)
    if sample == "aauth-keychain":
        start_keychain(machine.broker, node_dir)
        options = ["--agent-url", AGENT]
    else:
        options = ["--key-file", ".aauth/key.json"]
    site = SAMPLES / sample / "site"
    machine.serve("agent.example", lambda request: (200, (site / request.path[1:]).read_bytes()))
    server = machine.serve("mcp.example", Legacy())
    assert "result" in connect(machine, f"{server.url}/mcp", *options).call("echo")

    [call] = server.requests("tools/call")
    signed, _, signature = re.search(r'jwt="([^"]+)"', call.headers["signature-key"])[1].rpartition(".")
    [key] = json.loads((site / ".well-known/jwks.json").read_text())["keys"]
    Ed25519PublicKey.from_public_bytes(from_base64(key["x"])).verify(from_base64(signature), signed.encode())
    header, claims = (json.loads(from_base64(part)) for part in signed.split("."))
    assert header["kid"] == key["kid"]
    assert (claims["iss"], claims["sub"], claims["ps"]) == (
        AGENT,
        "aauth:sample@agent.example",
        "https://ps.example",
    )
