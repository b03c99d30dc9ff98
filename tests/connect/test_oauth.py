"""What the conformance suite leaves out: stored logins, refresh, several instances, and bad metadata."""

import json
import socket
from urllib.parse import parse_qsl, urlsplit

import pytest

from connect.peers import GREETING, Legacy, web
from connect.provider import Provider
from harness import wait_for


@pytest.fixture
def provider(serve):
    return Provider(serve)


@pytest.fixture
def try_login(connect, provider, tabs):
    """Starts a bridge and visits its login page. Returns the bridge and the answer to its handshake."""

    def start(*args, **options):
        before, bridge = len(tabs()), connect(provider.url, *args, **options)
        bridge.send(id="opening", method="initialize", params=GREETING)
        web.get(wait_for(lambda: tabs()[before:])[0])
        return bridge, bridge.expect(id="opening")

    return start


@pytest.fixture
def log_in(provider, try_login):
    """Returns a bridge that is logged in and has opened its session."""

    def start(*args, **options):
        bridge, answer = try_login(*args, **options)
        assert "result" in answer
        bridge.send(method="notifications/initialized")
        wait_for(lambda: provider.server.requests(verb="GET", path="/mcp"))
        return bridge

    return start


def stored(broker):
    [path] = (broker.home / "state/connect").glob("*.json")
    return path


def test_a_login_is_stored_privately_until_logout(broker, connect, provider, log_in, tabs):
    bridge = log_in()
    assert bridge.close() == 0 and "s3cret" not in bridge.log
    assert (stored(broker).stat().st_mode & 0o777, stored(broker).parent.stat().st_mode & 0o777) == (
        0o600,
        0o700,
    )
    assert "result" in connect(provider.url).open().call("echo")
    assert len(tabs()) == 1
    assert "Deleted" in broker.run("connect", "logout", provider.url).stdout
    log_in()


def test_a_server_that_publishes_no_metadata_has_the_default_endpoints(provider, log_in):
    provider.server.route = lambda r: (404, b"") if r.path.startswith("/.well-known") else provider.route(r)
    assert "result" in log_in().call("echo")


def test_an_agent_gets_oauth_from_a_server_that_asks_for_it(broker, provider, log_in):
    broker.run("connect", "init", "--agent-url", provider.origin, "--key-file", "key")
    assert "result" in log_in("--key-file", "key").call("echo")
    signed = [bool(request.headers["signature"]) for request in provider.server.requests(path="/mcp")]
    assert signed[0] and not any(signed[1:])


def test_a_server_that_refuses_every_token_gets_one_login_for_a_call(try_login, provider, tabs):
    provider.server.route = lambda r: provider.access.clear() or provider.route(r)
    _, answer = try_login()
    assert "401" in answer["error"]["message"]
    assert len(tabs()) == 1


def test_a_login_is_not_shown_to_another_server(connect, serve, log_in):
    log_in()
    other = serve(Legacy())
    connect(other.url + "/mcp").open()
    assert {request.headers["authorization"] for request in other.seen} == {None}


def test_several_instances_share_one_login_and_one_refresh(connect, provider, tabs):
    bridges = [connect(provider.url) for _ in range(4)]
    for bridge in bridges:
        bridge.send(id=1, method="initialize", params=GREETING)
    wait_for(lambda: len(provider.server.requests("initialize")) == 4)
    web.get(wait_for(tabs)[0])
    assert all("result" in bridge.expect(id=1) for bridge in bridges)

    provider.access.clear()
    calls = [(bridge, bridge.begin("echo")) for bridge in bridges * 5]
    assert all("result" in bridge.expect(id=id) for bridge, id in calls)
    assert [
        len(tabs()),
        len(provider.grants("authorization_code")),
        len(provider.grants("refresh_token")),
    ] == [1, 1, 1]


def test_an_instance_that_dies_during_its_login_blocks_no_other(connect, provider, log_in, tabs):
    first = connect(provider.url)
    first.send(id=1, method="initialize", params=GREETING)
    wait_for(tabs)
    first.process.kill()
    log_in()


def test_a_token_that_has_run_out_is_refreshed_before_it_is_sent(provider, log_in):
    provider.life = 0
    bridge = log_in()
    provider.access.clear()
    assert "result" in bridge.call("echo")
    assert len(provider.server.requests("tools/call")) == 1


def test_no_refresh_token_is_spent_on_the_way_out(provider, log_in):
    provider.life = 0
    bridge = log_in()
    before = len(provider.grants("refresh_token"))
    assert bridge.close() == 0
    assert (len(provider.grants("refresh_token")), len(provider.server.requests(verb="DELETE"))) == (
        before,
        1,
    )


@pytest.mark.parametrize(
    "fault",
    [None, (503, b""), (200, b"<html>Wi-Fi login", {"content-type": "text/html"})],
    ids=["hang-up", "outage", "portal"],
)
def test_trouble_with_a_refresh_costs_no_credential(broker, provider, log_in, tabs, fault):
    bridge = log_in()
    before, provider.token_fault = stored(broker).read_bytes(), fault
    provider.access.clear()
    assert "authorization failed" in bridge.call("echo")["error"]["message"]
    assert stored(broker).read_bytes() == before
    provider.token_fault = ()
    assert "result" in bridge.call("echo")
    assert len(tabs()) == 1


def test_a_revoked_login_is_made_again_and_one_refusal_fails_all_who_waited(provider, log_in, tabs):
    bridge = log_in()
    provider.access, provider.refresh, provider.denies = {}, {}, True
    calls = [bridge.begin("echo") for _ in range(20)]
    wait_for(lambda: len(provider.server.requests("tools/call")) == 20)
    web.get(wait_for(lambda: tabs()[1:])[0])
    assert all("access_denied" in bridge.expect(id=id)["error"]["message"] for id in calls)
    assert len(tabs()) == 2


def test_a_refused_first_login_opens_no_second_tab(try_login, provider, tabs):
    provider.denies = True
    _, answer = try_login()
    assert "access_denied" in answer["error"]["message"]
    assert len(tabs()) == 1


def test_a_step_up_holds_up_no_other_call_and_outlives_a_cancellation(provider, log_in, tabs):
    bridge = log_in()
    abandoned = bridge.begin("admin")
    [page] = wait_for(lambda: tabs()[1:])
    assert "result" in bridge.call("echo")
    bridge.send(method="notifications/cancelled", params={"requestId": abandoned})
    again = bridge.begin("admin")
    wait_for(lambda: len(provider.server.requests("tools/call")) == 3)
    web.get(page)
    assert "result" in bridge.expect(id=again)
    assert (provider.asked["scope"], len(tabs()), len(provider.server.requests("tools/call"))) == (
        "admin read",
        2,
        4,
    )


def test_a_scope_that_is_named_later_widens_the_stored_login(provider, log_in, tabs):
    log_in()
    assert "result" in log_in("--scope", "admin").call("admin")
    assert (provider.asked["scope"], len(tabs())) == ("admin read", 2)


def test_the_callback_admits_only_the_login_it_waits_for(connect, provider, tabs):
    bridge = connect(provider.url, "--no-open")
    bridge.send(id=1, method="initialize", params=GREETING)
    page = wait_for(lambda: bridge.log.partition("open ")[2].strip())
    asked = dict(parse_qsl(urlsplit(page).query))
    callback, genuine = asked["redirect_uri"], {"code": "forged", "state": asked["state"]}
    with socket.create_connection(("127.0.0.1", urlsplit(callback).port)):
        assert web.get(callback, params={**genuine, "state": "guess"}).status_code == 400
        assert web.get(callback, params=genuine, headers={"host": "rebound.example"}).status_code == 400
        assert (
            web.get(callback, params=genuine, headers={"origin": "https://page.example"}).status_code == 400
        )
        assert web.get(page).status_code == 200
    assert "result" in bridge.expect(id=1)
    assert [grant.form["code"] for grant in provider.grants("authorization_code")] == ["c0de"]
    assert tabs() == []


def test_the_users_own_client_is_used_and_its_secret_is_not_stored(broker, provider, log_in):
    uri = f"http://localhost:{broker.reserve_port()}/oauth/callback"
    log_in(
        "--client-id", "mine", "--redirect-uri", uri, "--scope", "more", env={"BROKER_CLIENT_SECRET": "hush"}
    )
    assert (provider.asked["redirect_uri"], provider.asked["scope"]) == (uri, "more read")
    assert provider.grants("authorization_code")[0].headers["authorization"] == "Basic bWluZTpodXNo"
    assert "hush" not in stored(broker).read_text()


def test_the_users_own_client_is_not_taken_to_another_issuer(serve, provider, log_in):
    bridge, other = log_in("--client-id", "mine", env={"BROKER_CLIENT_SECRET": "hush"}), Provider(serve)
    provider.origin, provider.access = other.origin, {}
    assert "your client id is registered with" in bridge.call("echo")["error"]["message"]
    assert [request.path for request in other.server.seen] == ["/.well-known/oauth-authorization-server"]


@pytest.mark.parametrize(
    "metadata",
    [
        {"authorization_endpoint": "file:///etc/passwd"},
        {"authorization_endpoint": "a:$(touch pwned)"},
        {"authorization_endpoint": "--new-window"},
        {"authorization_endpoint": "http://login.invalid/"},
        {"code_challenge_methods_supported": ["plain"]},
    ],
    ids=str,
)
def test_unsafe_metadata_reaches_no_browser(connect, provider, tabs, metadata):
    provider.metadata = metadata
    assert "authorization failed" in connect(provider.url).failure()
    assert tabs() == [] and provider.server.requests(path="/register") == []


def test_a_refresh_token_follows_no_redirect_and_no_change_of_metadata(serve, provider, log_in):
    bridge, other = log_in(), serve(Legacy())
    provider.metadata = {"token_endpoint": other.url}
    provider.token_fault = (307, b"", {"location": other.url})
    provider.access.clear()
    assert "307" in bridge.call("echo")["error"]["message"]
    assert other.seen == []


def test_a_login_from_a_newer_version_is_refused_untouched(broker, provider, log_in):
    log_in().close()
    stored(broker).write_text(newer := json.dumps({"version": 2}))
    assert "newer broker" in broker.run("connect", provider.url, check=False).stderr
    assert stored(broker).read_text() == newer
