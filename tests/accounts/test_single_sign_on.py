"""Signing in with a real OpenID Connect provider."""

import html
import json
import re

import pytest

from accounts.people import PASSWORD, Login, OAuthClient, Visitor, accepts, audit, local, signed_in
from gateway.stateful import Stateful, do
from harness import Broker, wait_for
from harness.client import Legacy
from harness.cluster import PUBLIC_URL, Nats, Postgres
from harness.sso import Provider, client_options
from harness.stack import Gateway
from harness.world import World

QUICK = ["--oidc-recheck", "1"]


@pytest.fixture(scope="module")
def provider(binaries):
    with Broker(binaries) as broker:
        port = broker.reserve_port()
        # By name, so that a browser takes the provider for another site.
        url = f"http://localhost:{port}"
        provider = Provider(broker, url, PUBLIC_URL)
        provider.gateway = Gateway(broker, *provider.options, *QUICK, port=port, public_url=url)
        yield provider


@pytest.fixture
def gateway(provider):
    return provider.gateway


def proxied(broker, provider, *options, **settings):
    """Another gateway, which the provider knows by its public URL."""
    return Gateway(
        broker, "--behind-proxy", "--public-url", PUBLIC_URL, *provider.options, *options, **settings
    )


def roles(gateway):
    return {user["name"]: user["role"] for user in json.loads(gateway.admin("user", "list", "--json"))}


def test_a_browser_signs_in_and_comes_back_to_confirm_a_device(provider, gateway, chromium):
    provider.set("dana")
    login = Login(gateway.url)
    chromium.fresh({})
    chromium.open(login.reply.json()["verification_uri_complete"])
    chromium.press(provider.button)
    chromium.fill("Account", "dana")
    chromium.press("Continue")
    assert "/device?" in chromium.url() and chromium.complaints() == []
    chromium.see("Laptop")
    assert roles(gateway)["dana"] == "member"


def test_a_client_gets_consent_from_someone_who_signs_in_on_the_way(provider, gateway):
    provider.set("carol")
    client, carol = OAuthClient(gateway.url), Visitor(gateway.url)
    assert provider.sign_in(carol, "carol", next=client.page()).headers["location"] == client.page()
    assert accepts(f"{gateway.url}/mcp", client.connect(carol)["access_token"])
    assert provider.sign_in(Visitor(gateway.url), "carol", next="//other.example").headers["location"] == "/"


def test_claims_decide_who_enters_and_who_is_an_admin(provider, gateway):
    provider.set("stranger", groups=["sales"])
    assert provider.sign_in(Visitor(gateway.url), "stranger").status_code == 403
    assert "access_denied" in provider.sign_in(Visitor(gateway.url), "unknown").text
    provider.set("boss", groups=["admins"])
    boss = provider.signed_in(gateway.url, "boss")
    assert boss.get("/people").status_code == 200 and "stranger" not in roles(gateway)
    provider.set("clerk")
    provider.signed_in(gateway.url, "clerk")
    clerk = re.search(r'href="(/people/\w+)">clerk<', boss.get("/people").text)[1]
    assert "Make admin" not in boss.get(clerk).text
    assert "Change it at the provider" in boss.post(f"{clerk}/role", role="admin").text
    provider.set("boss", groups=["staff"])
    wait_for(lambda: boss.get("/people").status_code == 403, 60)
    assert "/link?" not in gateway.log.read_text()


def test_a_name_or_address_never_leads_to_someone_elses_account(provider, gateway):
    gateway.admin("user", "add", "root", "--admin")
    address = {"email": "root@example.com", "email_verified": True}
    provider.set("first", preferred_username="ROOT", **address)
    provider.set("second", preferred_username="root", **address)
    for subject, name in [("first", "ROOT-2"), ("second", "root-3")]:
        assert (
            f"<strong>{name}</strong> (member)"
            in provider.signed_in(gateway.url, subject).get("/account").text
        )
    provider.set("first", preferred_username="renamed")
    assert "<strong>ROOT-2<" in provider.signed_in(gateway.url, "first").get("/account").text


def test_an_account_of_the_providers_cannot_get_a_password(provider, gateway):
    provider.set("erin")
    erin = provider.signed_in(gateway.url, "erin")
    assert erin.post("/account", password=PASSWORD).status_code == 400
    link = local(gateway.admin("user", "link", "erin"))
    assert Visitor(gateway.url).submit(link, password=PASSWORD).status_code == 400
    assert gateway.stored("SELECT password FROM users WHERE name = 'erin'") == "[(None,)]"


def connect(provider, visitor, subject):
    page = visitor.post("/account/connect", confirm=PASSWORD)
    url = html.unescape(re.search(rf'href="({provider.issuer}[^"]*)"', page.text)[1])
    return provider.visit(visitor, url, subject)


def test_a_user_who_shows_both_connects_their_account_and_keeps_its_tokens(provider, gateway):
    token = gateway.add_user("frank")
    frank = signed_in(gateway, "frank")
    frank.post("/account", password=PASSWORD)
    frank.get("/account")
    assert frank.post("/account/connect", confirm="not the password").status_code == 403
    provider.set("taken")
    provider.signed_in(gateway.url, "taken")
    assert "already has another account" in connect(provider, frank, "taken").text
    provider.set("f123")
    assert connect(provider, frank, "f123").status_code == 303
    assert "<strong>frank<" in provider.signed_in(gateway.url, "f123").get("/account").text
    assert Visitor(gateway.url).submit("/login", name="frank", password=PASSWORD).status_code == 403
    assert accepts(f"{gateway.url}/mcp", token)


@pytest.mark.parametrize("how", ["disabled", "moved"])
def test_someone_whom_the_provider_drops_loses_everything_until_let_back_in(provider, gateway, how):
    provider.set(how)
    visitor, client = provider.signed_in(gateway.url, how), OAuthClient(gateway.url)
    grant = client.connect(visitor)
    tokens = [gateway.admin("token", "create", "--user", how), grant["access_token"]]
    assert all(accepts(f"{gateway.url}/mcp", token) for token in tokens)
    if how == "disabled":
        provider.disable(how)
    else:
        provider.set(how, groups=["sales"])
    wait_for(lambda: not any(accepts(f"{gateway.url}/mcp", token) for token in tokens), 60)
    assert not visitor.is_signed_in()
    assert client.refresh(grant["refresh_token"])["error"] == "invalid_grant"
    assert "suspended" in Visitor(gateway.url).submit(local(gateway.admin("user", "link", how))).text
    provider.set(how)
    provider.signed_in(gateway.url, how)
    tokens.append(client.refresh(grant["refresh_token"])["access_token"])
    assert all(accepts(f"{gateway.url}/mcp", token) for token in tokens)


def test_a_suspension_ends_a_call_and_disconnects_the_device(provider, broker):
    world = World(broker, proxied(broker, provider, "--auto-approve", *QUICK))
    world.puppet("files", "modern")
    world.ready("files")
    provider.set("a123")
    assert connect(provider, signed_in(world.gateway, "alice"), "a123").status_code == 303
    held = Legacy(world.endpoint(), world.token).start_call("files_hold", progress=0, gate="never", steps=1)
    held.next()
    provider.disable("a123")
    assert "error" in held.next() and held.rest() == []
    wait_for(lambda: "needs_reauth" in (broker.home / "state.json").read_text(), 60)


def test_a_suspension_stops_a_colleagues_instance_on_the_owners_device(provider, broker):
    gateway = proxied(broker, provider, "--auto-approve", *QUICK)
    server = Stateful(World(broker, gateway), shareable=True)
    provider.set("heidi")
    provider.signed_in(gateway.url, "heidi")
    token = gateway.admin("token", "create", "--user", "heidi")
    server.share("heidi")
    gateway.ready(token, "alice--s")
    owners = do(server.client())["pid"]
    assert do(server.client(token=token, slug="alice--s"))["pid"] != owners
    wait_for(lambda: len(server.pids()) == 2)
    provider.disable("heidi")
    wait_for(lambda: server.pids() == {owners}, 60)


def test_passwords_and_invitations_can_be_turned_off(provider, broker):
    gateway = proxied(broker, provider)
    gateway.admin("user", "add", "old")
    Visitor(gateway.url).follow(gateway.admin("user", "link", "old"), password=PASSWORD)
    gateway.kill()
    gateway.options.append("--no-passwords")
    gateway.start()
    visitor = signed_in(gateway, "old")
    assert 'type="password"' not in Visitor(gateway.url).get("/login").text
    code = gateway.admin("user", "invite").split("=")[1]
    for reply in [
        visitor.post("/login", name="old", password=PASSWORD),
        visitor.post("/account", password=PASSWORD),
        visitor.post("/link", code=code, name="new", password=PASSWORD),
    ]:
        assert reply.status_code == 403 and "turned passwords" in reply.text


def test_replicas_share_a_sign_in_and_never_use_a_refresh_token_twice(broker):
    provider, database, nats = Provider(broker, PUBLIC_URL), Postgres(broker), Nats(broker)
    replicas = [
        proxied(broker, provider, "--nats", nats.url, *QUICK, database=database.url) for _ in range(2)
    ]
    provider.set("grace")
    visitor = Visitor(*(replica.url for replica in replicas))
    provider.sign_in(visitor, "grace")
    token = replicas[0].admin("token", "create", "--user", "grace")
    wait_for(lambda: provider.refreshes() >= 4, 60)
    assert visitor.is_signed_in() and audit(replicas[0], "user.suspend") == []
    provider.disable("grace")
    wait_for(lambda: not any(accepts(f"{replica.url}/mcp", token) for replica in replicas), 60)


def test_a_wrong_setting_stops_the_first_start_with_its_fix(provider, broker):
    for options, fix in [
        (client_options(provider.issuer, "wrong"), "--oidc-client-secret"),
        (["--oidc-issuer", provider.issuer, "--oidc-client-id", "a"], "BROKER_OIDC_CLIENT_SECRET"),
        (client_options(f"{provider.issuer}/"), f"unexpected issuer URI `{provider.issuer}`"),
        (client_options(f"{provider.issuer}/realm"), "--oidc-issuer is exactly"),
        (client_options(f"http://127.0.0.1:{broker.reserve_port()}"), "can reach it"),
        (client_options("login.example"), "must be an https URL"),
        ([*provider.options, "--oidc-allow", "staff"], "CLAIM=VALUE"),
        (["--no-passwords"], "--oidc-issuer"),
    ]:
        done = broker.run("gateway", "serve", "--listen", "127.0.0.1:0", *options, check=False)
        assert done.returncode != 0 and fix in done.stderr
