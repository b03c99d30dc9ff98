"""What a provider sends is checked: a forged, replayed or expired ID token gets nobody in."""

import hmac
import sqlite3
import time
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from accounts.mock_provider import MockProvider, encoded, new_key, signed
from accounts.people import Visitor, accepts, audit
from harness import Broker, wait_for
from harness.sso import RULES, client_options
from harness.stack import Gateway


def start(broker, *options):
    mock = MockProvider(broker)
    mock.gateway = Gateway(broker, *client_options(mock.issuer), *options)
    return mock


@pytest.fixture(scope="module")
def mock(binaries):
    with Broker(binaries) as broker:
        yield start(broker, *RULES)


def sign_in(mock, subject, **changes):
    visitor = Visitor(mock.gateway.url)
    state, claims = mock.begin(visitor, subject)
    claims = {name: value for name, value in {**claims, **changes}.items() if value is not None}
    return visitor, mock.finish(visitor, state, signed(claims, mock.key))


def test_a_right_token_signs_in_also_after_the_key_has_changed(mock):
    assert sign_in(mock, "alice")[0].is_signed_in()
    mock.key = new_key()
    assert sign_in(mock, "alice")[0].is_signed_in()
    assert "the refresh token" not in mock.gateway.stored("SELECT * FROM identities")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"iss": "https://other.example"}, "Invalid issuer"),
        ({"aud": "another client"}, "Invalid audiences"),
        ({"aud": ["broker", "another client"]}, "Invalid audiences"),
        ({"azp": "another client"}, "issued to another client"),
        ({"nonce": "another"}, "Invalid nonce"),
        ({"nonce": None}, "Invalid nonce"),
        ({"exp": int(time.time()) - 1}, "set the clock"),
        ({"iat": int(time.time()) + 86400, "exp": int(time.time()) + 90000}, "set the clock"),
        ({"sub": ""}, "subject"),
        ({"sub": "a\0b"}, "subject"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_token_with_a_wrong_claim_is_refused_with_the_reason(mock, changes, message):
    visitor, reply = sign_in(mock, "mallory", **changes)
    assert message in reply.text and not visitor.is_signed_in()
    assert "mallory" not in mock.gateway.admin("user", "list")


def with_another_key(claims, _):
    return signed(claims, new_key())


def unsigned(claims, _):
    return f"{encoded({'alg': 'none'})}.{encoded(claims)}."


def with_the_public_key_as_a_secret(claims, key):
    text = f"{encoded({'alg': 'HS256', 'kid': 'only'})}.{encoded(claims)}"
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    return f"{text}.{encoded(hmac.digest(public, text.encode(), 'sha256'))}"


def changed_after_signing(claims, key):
    header, _, signature = signed(claims, key).split(".")
    return f"{header}.{encoded({**claims, 'groups': ['admins']})}.{signature}"


@pytest.mark.parametrize(
    "forge", [with_another_key, unsigned, with_the_public_key_as_a_secret, changed_after_signing]
)
def test_a_forged_token_is_refused(mock, forge):
    visitor = Visitor(mock.gateway.url)
    state, claims = mock.begin(visitor, "mallory")
    reply = mock.finish(visitor, state, forge(claims, mock.key))
    assert "Signature verification failed" in reply.text and not visitor.is_signed_in()


def test_a_sign_in_works_once_and_only_in_the_browser_that_began_it(mock):
    alice, other = Visitor(mock.gateway.url), Visitor(mock.gateway.url)
    state, claims = mock.begin(alice, "alice")
    token, before = signed(claims, mock.key), Visitor(mock.gateway.url, headers=alice.headers)
    assert "another browser" in mock.finish(other, state, token).text
    assert mock.finish(alice, state, token).status_code == 303 and alice.is_signed_in()
    assert "has expired" in mock.finish(before, state, token).text
    for visitor in [before, other]:
        assert "Invalid nonce" in mock.finish(visitor, mock.begin(visitor, "alice")[0], token).text
        assert not visitor.is_signed_in()


def test_user_info_counts_only_if_it_is_about_the_same_subject(mock):
    mock.user_info = {"sub": "someone else", "groups": ["staff"]}
    assert not sign_in(mock, "bob", groups=None)[0].is_signed_in()
    mock.user_info["sub"] = "bob"
    assert sign_in(mock, "bob", groups=None)[0].is_signed_in()


@pytest.mark.parametrize(
    ("wanted", "shown"),
    [("(command line)", "command line"), ("Everyone", "Everyone-2"), (" ", "user"), ("<b>\n", "&lt;b&gt;")],
)
def test_any_name_becomes_a_harmless_one(mock, wanted, shown):
    visitor, _ = sign_in(mock, encoded(wanted), preferred_username=wanted)
    assert f"<strong>{shown}</strong>" in visitor.get("/account").text


def test_what_strangers_can_have_stored_is_bounded(broker):
    gateway = start(broker, *RULES).gateway
    visitor = Visitor(gateway.url)
    assert "too long" in visitor.get("/login/oidc", next="/" + "a" * 20_000).text
    rows = [(str(number), int(time.time()) + 600 - number // 10) for number in range(3000)]
    with closing(sqlite3.connect(gateway.data / "gateway.db", timeout=60)) as database, database:
        database.executemany("INSERT INTO sign_in_attempts VALUES (?, '/', NULL, 0, ?)", rows)
    assert visitor.get("/login/oidc").is_redirect
    assert gateway.stored("SELECT COUNT(*) <= 2001 FROM sign_in_attempts") == "[(1,)]"


def test_a_refresh_that_is_answered_with_access_denied_suspends_at_once(broker):
    mock = start(broker, *RULES, "--oidc-recheck", "1")
    visitor, _ = sign_in(mock, "alice")
    assert visitor.is_signed_in()
    mock.token_error = "access_denied"
    wait_for(lambda: not visitor.is_signed_in(), 60)


def test_without_a_rule_nobody_enters(broker):
    visitor, reply = sign_in(start(broker), "alice")
    assert reply.status_code == 403 and "--oidc-allow" in reply.text and not visitor.is_signed_in()


def test_an_outage_suspends_accounts_after_the_grace_and_its_end_brings_them_back(broker):
    mock = start(broker, *RULES, "--oidc-recheck", "1", "--oidc-grace", "3")
    sign_in(mock, "alice")
    gateway = mock.gateway
    token = gateway.admin("token", "create", "--user", "alice")
    mock.is_down = True
    # Not killed, since a check that is cut off keeps its account's lease for a minute.
    gateway.process.terminate()
    gateway.process.wait(60)
    gateway.start()
    wait_for(lambda: not accepts(f"{gateway.url}/mcp", token), 60)
    assert audit(gateway, "user.suspend")[0]["name"] == "not confirmed by the provider in time"
    mock.is_down = False
    wait_for(lambda: accepts(f"{gateway.url}/mcp", token), 60)

    gateway.kill()
    gateway.options = ["--oidc-recheck", "1"]
    gateway.start()
    wait_for(lambda: not accepts(f"{gateway.url}/mcp", token), 60)
    gateway.admin("user", "disconnect", "alice")
    wait_for(lambda: accepts(f"{gateway.url}/mcp", token))
