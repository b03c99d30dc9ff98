"""A server that its owner shares: what colleagues get of it, and what they never do."""

import itertools
import json
from pathlib import Path

import psutil
import pytest

from accounts.people import OAuthClient, audit, signed_in
from gateway.stateful import Stateful, do, new_token, start
from harness import Broker, running, wait_for
from harness.client import Legacy, Modern
from harness.stack import Gateway, bearer, web
from harness.world import World

numbers = itertools.count(1)


@pytest.fixture(scope="module")
def world(binaries):
    with Broker(binaries) as broker:
        yield World(broker, Gateway(broker, "--auto-approve"))


@pytest.fixture
def server(world):
    return Stateful(world, "resources", name=f"s{next(numbers)}", shareable=True)


class Colleague:
    """A new user. `options` go to `server share`."""

    def __init__(self, server, *options, state="ready"):
        self.server, self.gateway = server, server.world.gateway
        self.name, self.slug = f"user{next(numbers)}", f"alice--{server.name}"
        self.token = self.gateway.add_user(self.name)
        if state:
            assert server.share(self.name, *options) == f"{self.name} has it at /mcp/{self.slug}"
            self.gateway.reaches(self.token, self.slug, state)

    def client(self, token=None, **options):
        return self.server.client(token=token or self.token, slug=self.slug, **options)

    def new_token(self, *options):
        return self.gateway.admin("token", "create", "--user", self.name, *options)

    def slugs(self, token=None):
        return list(self.gateway.servers(token or self.token))


def error_of(client, *steps, **options):
    return start(client, *steps, **options).rest()[-1]["error"]["message"]


def test_each_user_has_a_process_and_a_home_that_no_other_can_reach(server):
    bob, carol = Colleague(server), Colleague(server)
    clients = {"alice": server.client(), "bob": bob.client(), "carol": carol.client(kind=Modern)}
    homes = {name: do(client, ["keep", name], ["home"]) for name, client in clients.items()}
    assert len(set(homes.values())) == len({do(client)["pid"] for client in clients.values()}) == 3
    assert bob.name not in homes["bob"]
    for name, client in clients.items():
        assert do(client, ["kept"]) == [name]
        others = [home for other, home in homes.items() if other != name]
        for folder in [*others, str(Path(homes[name]).parent)]:
            assert do(client, ["look_in", folder]) == "Permission denied"
    merged = bob.client(merged=True, name="another client")
    assert merged.names() == [f"{bob.slug}_do"]
    assert do(merged, ["kept"], tool=f"{bob.slug}_do") == ["bob"]


def test_only_the_devices_rule_allows_it_and_the_owners_lists_never_reach_a_colleague(world):
    server = Stateful(world, name="private")
    do(server.client(), ["keep", "diary"])
    world.broker.run("ctl", "server", "restart", "private")
    wait_for(lambda: "diary" in server.client(name="never calls").names("prompts"))

    bob = Colleague(server, state="refused")
    merged = bob.client(merged=True)
    assert merged.names() == merged.names("prompts") == []
    assert "--shareable" in error_of(merged, tool=f"{bob.slug}_do")

    server.change_rule(shareable=True)
    assert wait_for(lambda: merged.names("prompts")) == [f"{bob.slug}_greet"]
    process = psutil.Process(do(bob.client())["pid"])
    assert do(server.client(), ["kept"]) == ["diary"]
    owners = do(server.client())["pid"]

    server.change_rule()
    wait_for(lambda: not running(process))
    world.gateway.reaches(bob.token, bob.slug, "refused")
    assert do(server.client())["pid"] == owners


@pytest.mark.parametrize("options", [["--instances", "shared"], ["--no-sandbox"]])
def test_a_rule_that_cannot_keep_users_apart_cannot_be_shareable(broker, options):
    refused = broker.run("ctl", "server", "add", "s", "--shareable", *options, "--", "cat", check=False)
    assert refused.returncode == 1 and "a home that the others can't reach" in refused.stderr


def test_a_share_of_some_tools_has_nothing_else_whatever_the_token_allows(server):
    bob = Colleague(server, "--tool", "do")
    client = bob.client(token=bob.new_token("--server", bob.slug))
    assert [it.get("method") for it in start(client, ["log", "x"], ["add_tool", "more"]).rest()] == [None]
    assert client.names() == ["do"] and "Unknown tool" in error_of(client, tool="more")
    assert client.request("prompts/list")["error"]["code"] == -32601
    assert client.request("resources/read", uri="note:readme")["error"]["code"] == -32601
    merged = bob.client(merged=True)
    do(merged, ["add_tool", "more"], tool=f"{bob.slug}_do")
    assert "Unknown tool" in error_of(merged, tool=f"{bob.slug}_more")
    assert [merged.names(kind) for kind in ["tools", "prompts", "resources"]] == [[f"{bob.slug}_do"], [], []]


@pytest.mark.parametrize("ending", ["unshare", "narrow", "revoke", "remove"])
def test_a_call_in_flight_ends_with_its_share_and_others_go_on(server, ending):
    bob, carol = Colleague(server), Colleague(server)
    process = psutil.Process(do(bob.client())["pid"])
    held, other = start(bob.client(), ["hold", "never"]), start(carol.client(), ["hold", "go"])
    for stream in [held, other]:
        stream.until("notifications/message")
    match ending:
        case "unshare":
            server.share(bob.name, verb="unshare")
        case "narrow":
            server.share(bob.name, "--tool", "another")
        case "revoke":
            [token] = json.loads(bob.gateway.admin("token", "list", "--json", "--user", bob.name))
            bob.gateway.admin("token", "revoke", token["id"])
        case "remove":
            bob.gateway.admin("user", "remove", bob.name)
    assert "outcome" in held.rest()[-1]["error"]["message"]
    if ending != "narrow":
        wait_for(lambda: not running(process))
        assert bob.slugs() == []
    (server.folder / "go").touch()
    assert "result" in other.rest()[-1]


def test_an_offer_adds_nothing_until_it_is_accepted(server):
    gateway = server.world.gateway
    bob = Colleague(server, state=None)
    alice, browser = signed_in(gateway, "alice"), signed_in(gateway, bob.name)
    path = alice.server_path(server.name)
    offer = path.replace("servers", "shares")
    assert browser.post(f"{offer}/accept").status_code == 404
    assert "Nobody else has that name" in alice.submit(f"{path}/share", **{"with": "nobody"}).text
    assert alice.submit(f"{path}/share", **{"with": "everyone"}).status_code == 303
    page = browser.get("/").text
    assert "from alice" in page and "laptop" not in page and "stateful_server" not in page
    assert bob.slugs() == [] and browser.get(path).status_code == 404

    stream = bob.client(merged=True).listen()
    browser.post(f"{offer}/accept")
    stream.until("notifications/tools/list_changed")
    do(bob.client(), ["keep", "mine"])
    browser.post(f"{offer}/leave")
    assert bob.slugs() == []
    browser.post(f"{offer}/accept")
    assert do(bob.client(), ["kept"]) == ["mine"]
    alice.post(f"{path}/unshare", user="")
    assert bob.slugs() == [] and "from alice" not in browser.get("/").text


def test_a_users_own_server_gets_its_name_and_limits_stay_with_their_servers(server):
    bob = Colleague(server)
    gateway, for_share = bob.gateway, bob.new_token("--server", bob.slug)
    gateway.request_server(gateway.device_key(bob.name, "own"), bob.slug, "cat")
    devices = {name: it["device"] for name, it in gateway.servers(bob.token).items()}
    assert devices == {bob.slug: "own", f"{bob.slug}-2": ""}
    assert bob.slugs(for_share) == [f"{bob.slug}-2"]


def test_consent_for_a_shares_endpoint_does_not_pass_to_the_server_that_takes_its_name(server):
    bob = Colleague(server)
    gateway, endpoint = bob.gateway, server.world.endpoint(bob.slug)
    tokens = OAuthClient(gateway.url).connect(signed_in(gateway, bob.name), resource=endpoint)
    client = bob.client(token=tokens["access_token"])
    assert do(client, ["kept"]) == []
    gateway.request_server(gateway.device_key(bob.name, "own"), bob.slug, "cat")
    assert "offline" in error_of(bob.client(kind=Modern))
    assert "offline" not in error_of(bob.client(kind=Modern, token=tokens["access_token"]))


def test_limits_do_not_pass_to_a_later_server_of_the_same_name(world):
    gateway, key = world.gateway, world.gateway.device_key("alice", "other")
    early = new_token(world, "--server", "notes")
    gateway.request_server(key, "notes", "cat")
    tokens = [early, new_token(world, "--tool", "notes/read")]
    gateway.request_server(key, "notes", "cat", "-u")
    assert [list(gateway.servers(token)) for token in tokens] == [["notes"], ["notes"]]
    web.delete(f"{gateway.url}/api/v1/servers/notes", headers=bearer(key)).raise_for_status()
    gateway.request_server(key, "notes", "cat")
    assert "notes" in gateway.servers(world.token)
    assert [gateway.servers(token) for token in tokens] == [{}, {}]


def test_a_call_is_audited_by_its_callers_name_for_them_and_the_owner_alone(server):
    bob, carol = Colleague(server), Colleague(server)
    do(bob.client())

    def calls(user):
        entries = audit(bob.gateway, "--user", user, "tools/call", server.name)
        return [(it["user"], it["owner"], it["server"], it["name"]) for it in entries]

    assert wait_for(lambda: calls(bob.name)) == calls("alice") == [(bob.name, "alice", server.name, "do")]
    assert calls(carol.name) == []
    assert "shared by alice" in signed_in(bob.gateway, bob.name).get("/audit").text


def test_one_colleague_cannot_take_all_instances(server):
    bob = Colleague(server)
    for number in range(8):
        start(bob.client(name=f"client {number}"), ["hold", "go"]).until("notifications/message")
    assert "You have 8 instances" in error_of(bob.client(name="one more"))
    assert do(server.client())["pid"]
    (server.folder / "go").touch()
    wait_for(lambda: "result" in start(bob.client(name="one more")).rest()[-1])


def test_a_colleague_is_told_nothing_of_the_device_or_of_others_failures(own):
    server = Stateful(own(), shareable=True)
    bob, gateway = Colleague(server), server.world.gateway
    client = bob.client()
    assert "owners words" in error_of(server.client(), ["complain", "owners words"], ["crash"])
    heard = [error_of(client, ["complain", "own words"], ["crash"])]
    failure = {"code": 1, "message": "failed"}
    heard.append(error_of(client, ["look_in", str(server.world.broker.top)], ["fail", failure]))
    heard.append(json.dumps(gateway.servers(bob.token)))
    server.world.device.stop()
    gateway.reaches(bob.token, bob.slug, "offline")
    heard.append(error_of(client))
    assert "its owner can see why" in heard[0] and "out of reach" in heard[-1]
    for private in ["laptop", "words", str(server.world.broker.top)]:
        assert private not in str(heard)
    assert Legacy(server.world.endpoint(), bob.token).names() == []
