"""Accounts, links, tokens and their revocation."""

import html
import json
import re
import sqlite3
from contextlib import closing

import pytest

from accounts.people import PASSWORD, Login, OAuthClient, Visitor, accepts, hidden_fields, local, new_user
from harness import wait_for
from harness.client import Legacy, Modern, value
from harness.stack import Gateway, web
from harness.world import World


def sign_in(gateway, name, password=PASSWORD, **headers):
    visitor = Visitor(gateway.url, headers=headers)
    return visitor, visitor.submit("/login", name=name, password=password)


def invitation(admin, role="member"):
    return html.unescape(re.search(r"<code>(http[^<]*)", admin.post("/people/invite", role=role).text)[1])


def test_the_first_admins_links_end_when_there_is_an_admin(broker):
    gateway = Gateway(broker)
    gateway.kill()
    gateway.start()
    early, late = re.findall(r"http\S+/link\S+", gateway.log.read_text())
    visitor = Visitor(gateway.url)
    assert visitor.submit(local(late), name="root", password="short").status_code == 400
    assert visitor.follow(late, name="root", password=PASSWORD).get("/people").status_code == 200
    assert visitor.get(local(early)).status_code == 404
    gateway.kill()
    gateway.start()
    assert gateway.log.read_text().count("/link") == 2 and visitor.is_signed_in()
    gateway.admin("user", "remove", "root")
    assert visitor.get(local(early)).status_code == 404


def test_an_invitation_makes_one_account_with_its_role(gateway):
    name, admin = new_user(gateway, "--admin")
    link, guest = invitation(admin), Visitor(gateway.url)
    assert "already" in guest.submit(local(link), name=name, password=PASSWORD).text
    guest.follow(link, name="Zoë", password=PASSWORD, role="admin", admin="1")
    assert guest.is_signed_in() and guest.get("/people").status_code == 403
    assert Visitor(gateway.url).get(local(link)).status_code == 404
    assert sign_in(gateway, "Zoë")[0].is_signed_in()

    cancelled = invitation(admin)
    admin.post("/people/uninvite", link=hidden_fields(admin.get("/people"))["link"])
    outlived = invitation(admin, "admin")
    gateway.admin("user", "role", name, "member")
    assert [guest.get(local(link)).status_code for link in (cancelled, outlived)] == [404, 404]
    assert admin.get("/people").status_code == 403


def test_admins_manage_others_but_cannot_lock_themselves_out(gateway):
    (me, admin), (other, member) = new_user(gateway, "--admin"), new_user(gateway)
    pages = {
        name: path for path, name in re.findall(r'href="(/people/\w+)">(\w+)<', admin.get("/people").text)
    }
    assert admin.post(pages[me] + "/remove").status_code == 400
    assert admin.post(pages[me] + "/role", role="member").status_code == 400
    admin.post(pages[other] + "/role", role="admin")
    assert member.get("/people").status_code == 200
    admin.post(pages[other] + "/remove")
    assert not member.is_signed_in()


def test_changing_a_password_needs_the_old_one_and_signs_others_out(gateway):
    name, linked = new_user(gateway)
    assert sign_in(gateway, name, "")[1].status_code == 403
    linked.post("/account", password=PASSWORD)
    visitor, reply = sign_in(gateway, name)
    assert re.search("HttpOnly; SameSite=Lax", reply.headers["set-cookie"]) and visitor.is_signed_in()
    assert visitor.post("/account", current="wrong", password="another password").status_code == 403
    assert visitor.post("/account", current=PASSWORD, password="another password").status_code == 303
    assert visitor.is_signed_in() and not linked.is_signed_in()
    assert sign_in(gateway, name)[1].status_code == 403

    copy = Visitor(gateway.url, headers=visitor.headers)
    visitor.post("/logout")
    assert not copy.is_signed_in()


def test_a_cookie_from_before_signing_in_is_worth_nothing_after(gateway):
    name, _ = new_user(gateway)
    visitor, link = Visitor(gateway.url), gateway.admin("user", "link", name)
    visitor.get("/login")
    planted = Visitor(gateway.url, headers=visitor.headers)
    assert visitor.follow(link).is_signed_in() and not planted.is_signed_in()
    assert planted.get(local(link)).status_code == 404


def test_a_static_token_can_be_limited_and_can_expire(world):
    def create(*flags):
        return world.gateway.admin("token", "create", "--user", "alice", *flags)

    limited = Modern(world.endpoint(), create("--tool", "files/echo", "--tool", "files/big"))
    assert sorted(limited.names()) == ["files_big", "files_echo"]
    assert "error" in limited.call("files_seen") and "error" in limited.call("mail_echo")
    assert accepts(world.endpoint(), create("--expires", "1h"))
    assert not accepts(world.endpoint(), create("--expires", "0s"))


def test_expiry_ends_streams_but_only_revocation_ends_a_call(world):
    def start_calls():
        create = ["token", "create", "--user", "alice", "--label", "brief", "--expires", "2s"]
        client = Modern(world.endpoint("mail"), world.gateway.admin(*create))
        calls = [client.start_call("hold", progress=1, gate=gate, steps=1) for gate in "ab"]
        stream = client.start("subscriptions/listen", {"notifications": {}})
        # On a busy machine the token may have expired already.
        return stream.status == 200 and (stream, *calls)

    stream, finished, cut = wait_for(start_calls, 60)
    stream.rest()
    # Any change to the account makes the gateway check its tokens again.
    assert world.alice.post("/clients/token", reach="all").status_code == 200
    world.client(Modern, "mail").call("release", gates=["a"])
    assert value(finished.rest()[-1]) == "a"
    for token in json.loads(world.gateway.admin("token", "list", "--json")):
        if token["label"] == "brief":
            world.gateway.admin("token", "revoke", token["id"])
    assert all("result" not in message for message in cut.rest())


@pytest.mark.parametrize("what", ["token", "device", "user"])
def test_revoking_from_the_command_line_ends_calls_in_flight(broker, what):
    world = World(broker, gateway := Gateway(broker, "--auto-approve"))
    world.puppet("files", "legacy")
    held = world.ready("files").client(Legacy, "files").start_call("hold", progress=1, gate="g", steps=1)
    held.until("notifications/progress")
    [token] = [it for it in json.loads(gateway.admin("token", "list", "--json")) if it["kind"] == "token"]
    commands = {"token": ["revoke", token["id"]], "device": ["remove", "laptop"], "user": ["remove", "alice"]}
    gateway.admin(what, *commands[what])
    assert all("error" in message for message in held.rest())
    assert accepts(world.endpoint(), world.token) == (what == "device")
    if what != "token":
        state = broker.home / "state.json"
        wait_for(lambda: json.loads(state.read_text())["connection_state"] == "needs_reauth")


def first_refusal(attempt):
    return next(reply for reply in (attempt(n) for n in range(300)) if reply.status_code == 429)


def test_tries_are_limited_by_the_address_that_the_proxy_saw(broker):
    gateway = Gateway(broker, "--behind-proxy", "--public-url", "https://mcp.example.com")

    def attempt(forged, seen):
        return sign_in(gateway, "nobody", **{"X-Forwarded-For": f"192.0.2.{forged}, {seen}"})[1]

    assert int(first_refusal(lambda n: attempt(n % 256, "198.51.100.1")).headers["retry-after"]) > 0
    assert attempt(1, "198.51.100.2").status_code == 403
    assert first_refusal(lambda _: Login(gateway.url).reply).json()["error"] == "slow_down"
    first_refusal(lambda _: web.post(f"{gateway.url}/oauth/register", json={}))
    browser = new_user(gateway)[1]
    first_refusal(lambda _: browser.get("/device", code="BBBB-BBBB"))


def test_strangers_cannot_grow_the_database(broker):
    gateway = Gateway(broker)
    with closing(sqlite3.connect(gateway.data / "gateway.db", isolation_level=None)) as database:

        def sizes():
            tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return {
                name: database.execute(f"SELECT COUNT(*) FROM {name}").fetchone()[0] for (name,) in tables
            }

        before = sizes()
        client = OAuthClient(gateway.url)
        Visitor(gateway.url).get(client.page())
        client.redeem("made.up")
        sign_in(gateway, "nobody")
        assert sizes() == before

        # As if they had come from thousands of addresses.
        Login(gateway.url)
        database.execute(
            """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
               INSERT INTO device_logins (hash, user_code, challenge, label, platform, address, expires_at)
               SELECT i, i, '', '', '', '', expires_at - 1 - i / 100 FROM n, device_logins"""
        )
        assert Login(gateway.url).poll()["error"] == "authorization_pending"
        assert sizes()["device_logins"] <= 2001


def test_nobody_can_be_named_everyone(broker):
    for name in ["everyone", "EveryOne"]:
        refused = broker.run("gateway", "user", "add", name, check=False)
        assert refused.returncode == 1 and "stands for all users" in refused.stderr
