"""Servers and providers that bend the specifications."""

import pytest

from connect import odd_servers
from connect.peers import GREETING, Legacy, web
from connect.provider import Provider
from harness import wait_for


@pytest.fixture
def ask(tabs):
    """Makes a request, and visits each login page that it leads to."""
    visited = set()

    def ask(bridge, method, **params):
        id = bridge.send(id=next(bridge.ids), method=method, params=params)

        def answer():
            for page in set(tabs()) - visited:
                visited.add(page)
                web.get(page)
            return next((message for message in bridge.messages if message.get("id") == id), None)

        return wait_for(answer, 40)

    return ask


@pytest.mark.parametrize("kind", odd_servers.ALL)
def test_calls_get_through(serve, connect, ask, tabs, kind):
    server = kind(serve)
    bridge = connect(server.url)
    assert "result" in ask(bridge, "initialize", **GREETING)
    bridge.send(method="notifications/initialized")
    assert "result" in ask(bridge, "tools/call", name="echo")
    server.upset()
    assert "result" in ask(bridge, "tools/call", name="echo")
    assert len(tabs()) == kind.logins


def test_a_400_about_one_call_keeps_the_session_and_is_not_sent_again(serve, connect):
    server = serve(Legacy(bad=lambda _: (400, b"no")))
    assert "400" in connect(server.url).open().call("bad")["error"]["message"]
    assert (len(server.requests("initialize")), len(server.requests("tools/call"))) == (1, 1)


@pytest.mark.parametrize(
    ("metadata", "option"),
    [
        ({"code_challenge_methods_supported": None}, ["--assume-pkce"]),
        ({"issuer": "https://login.example/tenant"}, ["--accept-issuer", "https://login.example/tenant"]),
    ],
)
def test_a_refusal_of_a_provider_names_the_option_that_goes_on(serve, connect, ask, metadata, option):
    provider = Provider(serve)
    provider.metadata = metadata
    assert " ".join(option) in connect(provider.url).failure()
    assert " ".join(option) in connect(provider.url, "--accept-issuer", "https://other.example").failure()
    assert "result" in ask(connect(provider.url, *option), "initialize", **GREETING)
    assert provider.asked["code_challenge_method"] == "S256"


def test_the_resource_can_be_left_out(serve, connect, ask):
    provider = Provider(serve)
    issue = provider.token
    provider.token = lambda form: issue({**form, "resource": provider.url})
    bridge = connect(provider.url, "--no-resource")
    assert "result" in ask(bridge, "initialize", **GREETING)
    bridge.send(method="notifications/initialized")
    provider.access.clear()
    assert "result" in bridge.call("echo")
    assert provider.grants("refresh_token")
    assert not any("resource" in request.form for request in provider.server.seen)


def test_plain_http_to_another_machine_needs_its_option(broker, serve, connect):
    """The test's server plays the HTTP proxy, so nothing is sent to the name in the URL."""
    provider = Provider(serve)
    env = {"HTTP_PROXY": provider.origin, "http_proxy": provider.origin, "NO_PROXY": "", "no_proxy": ""}
    provider.origin, provider.url = "http://nas.invalid", "http://nas.invalid/mcp"
    assert "--allow-http=nas.invalid" in broker.run("connect", provider.url, env=env, check=False).stderr
    assert provider.server.seen == []

    bridge = connect(provider.url, "--allow-http", "--no-open", env=env)
    bridge.send(id=1, method="initialize", params=GREETING)
    page = wait_for(lambda: bridge.log.partition("open http://nas.invalid")[2].strip())
    web.get(provider.server.url + page)
    assert "result" in bridge.expect(id=1)
