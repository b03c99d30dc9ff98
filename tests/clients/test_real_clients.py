"""The real Claude Code, Codex, Gemini CLI and opencode call a tool at `/mcp`, for a stand-in model."""

import re

import pytest

from accounts.people import audit, local, signed_in
from clients.model import RESULT, Model
from clients.programs import ClaudeCode, Codex, GeminiCli, Opencode
from harness import Broker, wait_for
from harness.stack import Gateway, bearer, web
from harness.world import World

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def world(binaries):
    with Broker(binaries) as broker:
        world = World(broker, Gateway(broker, "--auto-approve", "--no-client-documents"))
        world.puppet("puppet", "legacy")
        yield world.ready("puppet")


@pytest.mark.parametrize("way", ["token", "oauth"])
@pytest.mark.parametrize("kind", [ClaudeCode, Codex, GeminiCli, Opencode])
def test_a_real_client_calls_a_tool(world, broker, packages, kind, way):
    consents = []

    def visit(page):
        reply = signed_in(world.gateway, "alice").submit(local(page), decision="allow", reach="all")
        assert reply.status_code == 303, reply.text
        consents.append(web.get(reply.headers["location"]))

    def calls():
        return [(entry["name"], entry["outcome"]) for entry in audit(world.gateway, "tools/call")]

    model = broker.enter_context(Model())
    client = kind(broker, packages, model, visit)
    client.configure(world.endpoint(), bearer(world.token) if way == "token" else {})
    if way == "oauth":
        client.log_in()
    model.forget()
    before = len(calls())
    client.ask()
    assert model.was_shown(RESULT), [
        re.findall(rb".{0,200}puppet_big.{0,400}", seen.body) for seen in model.seen
    ]
    assert len(consents) == (way == "oauth")
    assert set(wait_for(lambda: calls()[before:])) == {("big", "ok")}
