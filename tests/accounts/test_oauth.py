"""The authorization server, a request at a time."""

import base64
import contextlib
import re
import select
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from accounts.people import CALLBACK, OAuthClient, Visitor, accepts, audit, new_user, pkce
from harness.client import Legacy, value
from harness.stack import Gateway, bearer, web


@pytest.fixture
def client(world):
    return OAuthClient(world.url)


@pytest.mark.parametrize("server", [None, "files"])
def test_a_refusal_leads_to_the_metadata(world, server):
    challenge = web.post(world.endpoint(server)).headers["www-authenticate"]
    resource = web.get(re.fullmatch('Bearer resource_metadata="(.*)"', challenge)[1]).json()
    assert (resource["resource"], resource["authorization_servers"]) == (world.endpoint(server), [world.url])
    issuer = web.get(f"{world.url}/.well-known/oauth-authorization-server").json()
    assert (issuer["issuer"], issuer["code_challenge_methods_supported"]) == (world.url, ["S256"])
    refusal = web.post(world.endpoint(server), headers=bearer("brk_wrong"))
    assert 'error="invalid_token"' in refusal.headers["www-authenticate"]


def test_a_code_needs_its_verifier_client_and_redirect_and_works_once(world, client):
    answer = client.authorize(world.alice)
    assert (answer["state"], answer["iss"]) == ("a b&c", world.url)
    code = answer["code"]
    for wrong in [
        {"code_verifier": pkce()[0]},
        {"code_verifier": ""},
        {"client_id": OAuthClient(world.url).id},
        {"redirect_uri": CALLBACK + "2"},
    ]:
        assert client.redeem(code, **wrong)["error"] == "invalid_grant", wrong
    assert client.refresh(code)["error"] == "invalid_grant"
    assert not accepts(world.endpoint(), code)
    token = client.redeem(code)["access_token"]
    assert accepts(world.endpoint(), token)
    assert client.redeem(code)["error"] == "invalid_grant"
    assert not accepts(world.endpoint(), token)


def test_refresh_tokens_rotate_and_a_replayed_one_ends_the_grant(world, client):
    first = client.connect(world.alice)
    session = Legacy(world.endpoint(), first["access_token"])
    second = client.refresh(first["refresh_token"])
    third = client.refresh(second["refresh_token"])
    assert len({tokens["refresh_token"] for tokens in (first, second, third)}) == 3
    session.headers |= bearer(third["access_token"])
    assert value(session.call("files_echo", a=1)) == {"a": 1}
    stream = session.listen()

    assert client.refresh(first["refresh_token"])["error"] == "invalid_grant"
    assert stream.rest() == []
    assert not accepts(world.endpoint(), third["access_token"])
    assert client.refresh(third["refresh_token"])["error"] == "invalid_grant"
    assert audit(world.gateway, "client.replay")[-1]["token"] == "Test client"


def test_a_refresh_that_is_repeated_at_once_gives_the_same_successor(world, client):
    first = client.connect(world.alice)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(client.refresh, [first["refresh_token"]] * 4))
    [successor] = {answer["refresh_token"] for answer in answers}
    assert all(accepts(world.endpoint(), answer["access_token"]) for answer in answers)
    assert "access_token" in client.refresh(successor)


def test_a_refresh_that_is_repeated_later_ends_the_grant(world, client):
    first = client.connect(world.alice)
    second = client.refresh(first["refresh_token"])
    with contextlib.closing(sqlite3.connect(world.gateway.data / "gateway.db")) as database, database:
        database.execute("UPDATE grants SET refreshed_at = refreshed_at - 31")
    assert client.refresh(first["refresh_token"])["error"] == "invalid_grant"
    assert not accepts(world.endpoint(), second["access_token"])


@pytest.mark.parametrize("uri", ["cursor://claude.example/oauth/callback", "com.example.app:/callback"])
def test_an_application_is_sent_its_code_by_its_own_scheme(world, uri):
    client = OAuthClient(world.url, redirect_uris=[uri])
    page = client.page(redirect_uri=uri)
    assert f'id="redirect-host">{uri.split(":")[0]}:<' in world.alice.get(page).text
    reply = world.alice.submit(page, decision="allow", reach="all")
    place, _, query = reply.headers["location"].partition("?")
    assert place == uri
    assert "access_token" in client.redeem(dict(parse_qsl(query))["code"], redirect_uri=uri)
    assert world.alice.get(client.page(redirect_uri=uri + "2")).status_code == 400


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_can_revoke_its_own_grant_only(world, client, kind):
    tokens = client.connect(world.alice)
    assert OAuthClient(world.url).post("revoke", token=tokens[kind]).status_code == 200
    assert accepts(world.endpoint(), tokens["access_token"])
    assert client.post("revoke", token=tokens[kind]).status_code == 200
    assert not accepts(world.endpoint(), tokens["access_token"])
    assert "error" in client.refresh(tokens["refresh_token"])


def test_a_token_is_good_only_for_its_resource(world, client):
    tokens = client.connect(world.alice, resource=world.endpoint("files"))
    urls = [*map(world.endpoint, ["files", "files-2", "mail", None])]
    assert [accepts(url, tokens["access_token"]) for url in urls] == [True, False, False, False]
    assert client.refresh(tokens["refresh_token"], resource=world.endpoint())["error"] == "invalid_target"
    assert "access_token" in client.refresh(tokens["refresh_token"], resource=world.endpoint("files"))


def test_consent_limits_servers_and_tools_across_refreshes(world, client):
    choice = {"reach": "some", "server": "mail", "limit": "mail", "tool.mail": ["echo", "seen"]}
    tokens = client.connect(world.alice, choice)
    session = Legacy(world.endpoint(), client.refresh(tokens["refresh_token"])["access_token"])
    assert session.names() == ["mail_echo", "mail_seen"]
    assert "error" in session.call("mail_big", size=1) and "error" in session.call("files_echo")
    assert world.alice.submit(client.page(), decision="allow", reach="some").status_code == 400


def test_denying_tells_the_client(world, client):
    answer = client.authorize(world.alice, {"decision": "deny"})
    assert (answer["error"], answer["iss"], "code" in answer) == ("access_denied", world.url, False)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"client_id": "made-up"}, None),
        ({"redirect_uri": "https://evil.example/callback"}, None),
        ({"code_challenge": ""}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ],
)
def test_a_wrong_request_is_neither_granted_nor_redirected(world, client, change, error):
    page = world.alice.get(client.page(**change))
    assert page.status_code == 400 and "evil.example" not in page.text
    assert re.findall(rf'href="{CALLBACK}\?error=(\w+)', page.text) == ([error] if error else [])
    form = {**world.alice.get(client.page()).request.url.params, **change}
    assert world.alice.post("/oauth/authorize", decision="allow", reach="all", **form).status_code == 400


def test_a_client_with_a_secret_must_show_it(world):
    client = OAuthClient(world.url, token_endpoint_auth_method="client_secret_post")
    code, secret = client.authorize(world.alice)["code"], client.registered["client_secret"]
    assert secret.encode() not in base64.urlsafe_b64decode(client.id.removeprefix("brk1_") + "==")
    assert client.redeem(code)["error"] == client.redeem(code, client_secret="x")["error"] == "invalid_client"
    assert "access_token" in client.redeem(code, client_secret=secret)


def test_only_safe_redirects_can_be_registered(world):
    scripts = ["javascript:alert(1)", "JavaScript://a/%0aalert(1)", "data:text/html,a", "file:///a"]
    for uri in ["http://client.example/", "https://client.example/#x", "nonsense", *scripts]:
        assert OAuthClient(world.url, redirect_uris=[uri]).registered["error"] == "invalid_redirect_uri"


def test_a_client_document_is_never_fetched_from_a_private_address(world, client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for host in ["127.0.0.1", "localhost"]:
            page = client.page(client_id=f"https://{host}:{listener.getsockname()[1]}/client.json")
            assert "no public address" in world.alice.get(page).text
            assert Visitor(world.url).get(page).headers["location"].startswith("/login")
        assert select.select([listener], [], [], 0)[0] == []


def test_a_gateway_that_cannot_fetch_does_not_offer_client_documents(broker):
    gateway = Gateway(broker, "--no-client-documents")
    metadata = web.get(f"{gateway.url}/.well-known/oauth-authorization-server").json()
    assert metadata["client_id_metadata_document_supported"] is False
    page = OAuthClient(gateway.url).page(client_id=f"https://127.0.0.1:{gateway.port}/client.json")
    assert "has to register" in new_user(gateway)[1].get(page).text
