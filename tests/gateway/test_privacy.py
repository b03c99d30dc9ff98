"""No byte that one token's calls cause may reach another token or user, even if they share a process."""

import contextlib
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from faults.wire import Wire
from gateway.stateful import SAMPLING, Stateful, do, logs, new_token, start
from harness import wait_for
from harness.client import Legacy, Modern
from harness.stack import Gateway, bearer, web
from harness.world import World

CAPABILITIES = {"sampling": {}, "elicitation": {"form": {}, "url": {}}}
COMPLETE = "notifications/elicitation/complete"


def visit(id):
    return {"mode": "url", "url": "https://example.com", "message": "go", "elicitationId": id}


def test_once_two_tokens_have_called_a_shared_process_its_logs_and_questions_go_to_nobody(own):
    server = Stateful(own(), instances="shared")
    first = server.client(capabilities=CAPABILITIES)
    second = server.client(token=new_token(server.world), capabilities=CAPABILITIES)
    assert second.names() == ["do"]
    assert logs(start(first, ["log", "alone"]).rest()) == ["alone"]
    assert first.call_answering("do", {}, steps=[SAMPLING])[0]["method"] == "sampling/createMessage"

    do(second)
    for client in [first, second]:
        assert logs(start(client, ["log", "unclear"]).rest()) == []
        assert "not certain" in do(client, SAMPLING)["error"]["message"]


def test_the_completion_of_an_elicitation_goes_to_who_began_it(own):
    server = Stateful(own(), instances="shared")
    first = server.client(capabilities=CAPABILITIES)
    second = server.client(token=new_token(server.world), capabilities=CAPABILITIES)
    streams = {"one": first.listen(), "two": second.listen()}
    for client, id in [(first, "one"), (second, "two")]:
        error = {"code": -32042, "message": "visit", "data": {"elicitations": [visit(id)]}}
        assert start(client, ["fail", error]).rest()[-1]["error"]["code"] == -32042
    completions = [["notify", COMPLETE, {"elicitationId": id}] for id in ["unknown", "one", "two"]]
    do(server.client(token=new_token(server.world)), *completions)
    for id, stream in streams.items():
        assert stream.until(COMPLETE)["params"] == {"elicitationId": id}


class Party:
    """One token's client. All that its calls make the server say has its `mark`.

    With `is_colleague` the token is of a user of its own, with whom the server is shared.
    """

    def __init__(self, server, number, is_colleague, uses_home):
        self.server, self.mark, self.uses_home = server, f"MARK{number}", uses_home
        if is_colleague:
            self.token, self.slug = server.world.gateway.add_user(f"user{number}"), "alice--s"
            server.share(f"user{number}")
            server.world.gateway.ready(self.token, self.slug)
        else:
            self.token, self.slug = new_token(server.world), "s"
        self.random = random.Random()
        self.received, self.readers = [], []
        self.connect()

    def connect(self):
        kind = self.random.choice([Legacy, Legacy, Modern])
        self.is_merged = self.random.random() < 0.5
        options = {"token": self.token, "merged": self.is_merged, "capabilities": CAPABILITIES}
        self.client = self.server.client(kind=kind, slug=self.slug, **options)
        if kind is Legacy:
            self.received.append(self.client.greeting)
            self.follow(self.client.listen())

    def is_served(self):
        return "result" in start(self.server.client(token=self.token, slug=self.slug)).rest()[-1]

    def follow(self, stream):
        """Keeps all that comes, and answers the server's questions."""

        def read(client):
            for _, message in iter(stream.events.get, (None, None)):
                self.received.append(message)
                if "method" in message and "id" in message:
                    with contextlib.suppress(httpx.HTTPError):
                        client.post(id=message["id"], result={"action": "accept", "from": self.mark})

        reader = threading.Thread(target=read, args=[self.client], daemon=True)
        reader.start()
        return reader

    def steps(self, may_add_tools):
        mark = self.mark
        choices = [
            ["log", mark],
            ["complain", mark],
            ["notify", "notifications/other", {"text": mark}],
            ["notify", "notifications/prompts/list_changed", {"_meta": {"text": mark}}],
            ["notify", COMPLETE, {"elicitationId": mark}],
            ["ask", "sampling/createMessage", {"text": mark}],
            ["ask", "elicitation/create", visit(mark)],
            ["sleep", self.random.random() / 10],
        ]
        choices += [["add_tool", mark], ["note", mark]] if may_add_tools else []
        choices += [["keep", mark]] * 2 if self.uses_home else []
        steps = self.random.choices(choices, k=self.random.randint(1, 4))
        if self.random.random() < 0.06:
            steps += [["complain", mark], ["crash"]]
        if self.random.random() < 0.4:
            steps = [["later", ["sleep", self.random.random() / 5], *steps]]
        # What another party has answered is not ours to return.
        return [*steps, ["kept"]]

    def act(self, may_add_tools):
        client = self.client
        match self.random.choices(["call", "cancel", "browse", "connect"], [10, 2, 2, 1])[0]:
            case "call" | "cancel" as action:
                tool = f"{self.slug}_do" if self.is_merged else "do"
                id = next(client.ids)
                stream = client.start_call(tool, id=id, steps=self.steps(may_add_tools))
                reader = self.follow(stream)
                if action == "cancel" and isinstance(client, Legacy):
                    client.post(method="notifications/cancelled", params={"requestId": id})
                reader.join(2)
            case "browse":
                for list in ["tools", "prompts", "resources"]:
                    self.follow(client.start(f"{list}/list")).join(2)
                status = web.get(f"{self.server.world.url}/api/v1/status", headers=bearer(self.token))
                self.received.append(status.text)
            case "connect":
                self.connect()


def disturb(world, wire, choice):
    match choice:
        case "cut":
            wire.cut()
        case "gateway":
            world.gateway.kill()
            world.gateway.start()
        case "server":
            world.broker.run("ctl", "server", "restart", "s", check=False)
        case "daemon":
            world.device.stop()
            world.device.start()
    world.ready("s")


@pytest.mark.parametrize(
    ("instances", "who"), [("client", "tokens"), ("shared", "tokens"), ("client", "users")]
)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 11))])
def test_nobody_gets_a_byte_of_anothers_through_cuts_and_restarts(broker, instances, who, seed):
    gateway = Gateway(broker, "--auto-approve")
    wire = Wire(gateway.port)
    world = World(broker, gateway, wire.url)
    world.url = gateway.url
    server = Stateful(world, "resources", instances=instances, shareable=who == "users")
    # The first is always the owner's. One user's tokens have one home, so only users keep things there.
    parties = [Party(server, number, who == "users" and number > 0, who == "users") for number in range(3)]
    for party in parties:
        party.random.seed(f"{seed} {party.mark}")
    # What a shared process lists is common to all by its nature, as its results are.
    may_add_tools = instances == "client"
    dice = random.Random(seed)
    disturbances = dice.sample(["cut", "cut", "gateway", "gateway", "server", "daemon"], 6)

    def act(party):
        for _ in range(6):
            with contextlib.suppress(httpx.HTTPError):
                party.act(may_add_tools)

    for disturbance in disturbances:
        # One party first has the process to itself, and leaves work behind that outlasts the disturbance.
        act(dice.choice(parties))
        with ThreadPoolExecutor() as pool:
            acts = [pool.submit(act, party) for party in dice.sample(parties, 2)]
            disturb(world, wire, disturbance)
            for done in acts:
                done.result()
        for party in parties:
            party.connect()

    for party in parties:
        wait_for(party.is_served)
        received = json.dumps(party.received)
        if party.slug != "s":
            assert "laptop" not in received and str(broker.top) not in received
        assert [other.mark for other in parties if other.mark in received and other is not party] == []
    assert any(party.mark in json.dumps(party.received) for party in parties), "nobody heard anything"
