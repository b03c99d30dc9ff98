"""What load balancers, proxies and browsers need of the gateway."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx

from accounts.people import Visitor, audit
from harness import wait_for
from harness.client import Legacy, Modern, value
from harness.stack import Gateway, bearer, web

PAGE = "https://app.example"


def test_no_reply_is_silent_for_15_s_while_a_server_starts(own):
    world = own()
    world.puppet("slow", "legacy", "very-slow-start")
    params = {"protocolVersion": "2025-11-25", "capabilities": {}}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    wait_for(lambda: world.gateway.servers(world.token).get("slow", {}).get("state") == "starting")

    def open_session(accept):
        headers = {**bearer(world.token), "Accept": accept}
        return web.post(world.endpoint("slow"), json=initialize, headers=headers)

    only_json = world.client(Modern, "slow")
    only_json.headers["Accept"] = "application/json"
    with ThreadPoolExecutor() as pool:
        call = pool.submit(only_json.start_call, "echo", n=1)
        events, plain = pool.map(open_session, ["application/json, text/event-stream", "application/json"])
    assert events.text.startswith(": keep-alive\n\n") and plain.text.startswith("\n")
    assert json.loads(events.text.split("data: ")[1]) == plain.json() and "result" in plain.json()
    assert "content-length" not in call.result().reply.headers and value(call.result().next()) == {"n": 1}
    client = world.client(Legacy, "slow")
    for reply in events, plain:
        client.headers["Mcp-Session-Id"] = reply.headers["mcp-session-id"]
        assert value(client.call("echo")) == {}


def test_probes_fail_during_the_stop_delay_while_calls_go_on(broker):
    gateway = Gateway(broker, "--stop-delay", "600")
    token = gateway.add_user("alice")
    gateway.process.terminate()
    wait_for(lambda: "stopping" in web.get(f"{gateway.url}/readyz").text)
    for probe in ["healthz", "readyz?exclude=nats"]:
        assert web.get(f"{gateway.url}/{probe}").status_code == 503
    assert Legacy(f"{gateway.url}/mcp", token).names() == []
    gateway.process.terminate()
    assert gateway.process.wait(30) == 0


def test_a_named_origin_may_call_the_endpoints_and_read_their_headers_but_not_the_dashboard(broker):
    gateway = Gateway(broker, "--allow-origin", PAGE)
    token = gateway.add_user("alice")
    asks = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,mcp-param-a",
    }
    for path in ["/mcp", "/mcp/files", "/oauth/token", "/.well-known/oauth-authorization-server"]:
        allowed = web.options(gateway.url + path, headers={"Origin": PAGE, **asks}).headers
        assert allowed["access-control-allow-origin"] == PAGE
        assert allowed["access-control-allow-headers"] == asks["Access-Control-Request-Headers"]
        assert "access-control-allow-credentials" not in allowed
    challenge = web.post(f"{gateway.url}/mcp", headers={"Origin": PAGE})
    assert challenge.status_code == 401
    assert "www-authenticate" in challenge.headers["access-control-expose-headers"]
    client = Modern(f"{gateway.url}/mcp", token)
    assert client.start("tools/list", headers={"Origin": PAGE}).status == 200
    assert client.start("tools/list", headers={"Origin": PAGE + ".evil.example"}).status == 403
    for path in ["/login", "/oauth/authorize", "/api/v1/status"]:
        assert web.get(gateway.url + path, headers={"Origin": PAGE}).status_code == 403


def test_behind_two_proxies_the_client_is_the_second_last_address(broker):
    gateway = Gateway(broker, "--behind-proxy", "--proxy-hops", "2", "--public-url", "http://localhost")
    visitor = Visitor(gateway.url, headers={"X-Forwarded-For": "192.0.2.1, 192.0.2.2, 192.0.2.3"})
    assert visitor.submit("/login", name="nobody", password="wrong").status_code == httpx.codes.FORBIDDEN
    assert wait_for(lambda: audit(gateway, "user.sign_in"))[0]["name"] == "192.0.2.2"
