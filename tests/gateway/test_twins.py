"""`/mcp` over two servers that use the same URIs and names: links, views, instructions and loose lists."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import Broker
from harness.client import META, Client, Legacy, Modern
from harness.stack import Gateway
from harness.world import World

APPS = {"extensions": {META + "ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
each_client = pytest.mark.parametrize("kind", [Legacy, Modern])


def with_twins(world):
    for name in ["prod", "staging"]:
        world.python(name, Path(__file__).with_name("twin_server.py"), name)
    return world.ready("prod", "staging")


@pytest.fixture(scope="module")
def twins(binaries):
    with Broker(binaries) as broker:
        yield with_twins(World(broker, Gateway(broker, "--auto-approve")))


def limited(world, *limits):
    return world.gateway.admin("token", "create", "--user", "alice", *limits)


def read(client, uri):
    [content] = client.request("resources/read", uri=uri)["result"]["contents"]
    assert content["uri"] == uri
    return content["text"]


def link(client, uri):
    """The URI of a link as the client gets it from the second server."""
    block = {"type": "resource_link", "name": "report", "uri": uri}
    return client.call("staging_return", content=[block])["result"]["content"][0]["uri"]


def tools(client):
    return {tool["name"]: tool for tool in client.request("tools/list")["result"]["tools"]}


def said(response):
    return response["result"]["content"][0]["text"]


@each_client
def test_a_link_is_read_from_the_server_that_gave_it(twins, kind):
    client = twins.client(kind)
    for uri in ["export://1", "listed://prod", "rows://prod/1", "broker://prod/export://1", "ui://other"]:
        assert read(client, link(client, uri)) == f"staging has {uri}"
    # A link stays as it is only once the other server is known not to have the same.
    client.request("resources/list")
    client.request("resources/templates/list")
    for uri in ["listed://staging", "rows://staging/1", "https://example.com/report"]:
        assert link(client, uri) == uri

    embedded = {"type": "resource", "resource": {"uri": "listed://prod", "text": "a copy"}}
    [block] = client.call("staging_return", content=[embedded])["result"]["content"]
    assert read(client, block["resource"]["uri"]) == "staging has listed://prod"
    [message] = client.request("prompts/get", name="staging_cite")["result"]["messages"]
    assert read(client, message["content"]["uri"]) == "staging has export://1"
    assert (
        "broker://SERVER/export://1" in client.request("resources/read", uri="export://1")["error"]["message"]
    )


def test_a_link_stays_as_it_is_for_a_token_with_one_server(twins):
    client = Legacy(twins.endpoint(), limited(twins, "--server", "staging"))
    assert link(client, "export://1") == "export://1"
    assert read(client, "export://1") == "staging has export://1"


def test_nothing_of_a_server_that_is_down_is_answered_by_its_twin(own):
    world = with_twins(own())
    client = world.client(Legacy, capabilities=APPS)
    view = tools(client)["staging_chart"]["_meta"]["ui"]["resourceUri"]
    uris = [link(client, "export://1"), link(client, "listed://staging"), "export://1", view]
    world.device.allow("staging", "false")
    world.gateway.reaches(world.token, "staging", "refused")
    for uri in uris:
        assert "error" in client.request("resources/read", uri=uri), uri
    assert "error" in client.call("refresh")


def test_instructions_are_joined_within_the_tokens_limits(twins):
    everything = twins.client(Modern).request("server/discover")["result"]["instructions"]
    assert "Ask prod first." in everything and "Ask staging first." in everything
    client = Legacy(twins.endpoint(), limited(twins, "--server", "staging"))
    instructions = client.greeting["result"]["instructions"]
    assert "Ask staging first." in instructions and "prod" not in instructions


def test_the_official_sdk_takes_lists_that_have_loose_items(twins, node_dir):
    command = ["node", node_dir / "list-all.js", twins.endpoint()]
    lister = twins.broker.launch(command, env={"TOKEN": twins.token}, stdout=subprocess.PIPE)
    names = set(json.loads(lister.communicate(timeout=60)[0]))
    assert {"prod_no_schema", "prod_no_type", "prod_odd_hints", "prod_dangling"} < names
    assert {"prod_cite", "listed://prod"} < names


@each_client
def test_a_server_without_completions_has_none(twins, kind):
    ref = {"type": "ref/prompt", "name": "prod_cite"}
    assert twins.client(kind).request("completion/complete", ref=ref)["result"]["completion"] == {
        "values": []
    }


@each_client
def test_no_tool_is_listed_that_the_client_cannot_call(twins, kind):
    assert not {"job", "refresh"} & set(twins.client(kind, "prod").names())
    assert not {"prod_job", "prod_refresh"} & set(twins.client(kind).names())


@each_client
def test_a_view_is_read_from_its_own_server_and_calls_that_server(twins, kind):
    client = twins.client(kind, capabilities=APPS)
    listed = tools(client)
    for name in ["prod", "staging"]:
        meta = listed[f"{name}_chart"]["_meta"]
        view = meta["ui"]["resourceUri"]
        assert view.startswith("ui://") and meta["ui/resourceUri"] == view
        assert read(client, view) == f"{name} has ui://chart/view.html"
        assert said(client.call(f"only-{name}")) == said(client.call(f"{name}_refresh")) == name
    assert "prod, staging" in client.call("refresh")["error"]["message"]
    assert "error" in twins.client(kind).call("only-prod")
    assert tools(twins.client(kind, "prod", capabilities=APPS))["chart"]["_meta"]["ui"] == {
        "resourceUri": "ui://chart/view.html"
    }


def test_a_view_is_kept_from_the_tools_of_a_server_without_views(broker):
    world = World(broker, Gateway(broker, "--auto-approve"))
    for name in ["prod", "viewless"]:
        world.python(name, Path(__file__).with_name("twin_server.py"), name)
    client = world.ready("prod", "viewless").client(Legacy, capabilities=APPS)
    client.call("prod_return")
    listed = tools(client)
    assert "prod_chart" in listed and "_meta" not in listed["prod_return"]
    assert listed["viewless_return"]["_meta"] == {"ui": {"visibility": ["model"]}}
    assert said(client.call("viewless_return")) == "viewless"


def test_a_token_that_is_limited_to_a_tool_reads_that_tools_view_alone(twins):
    client = Legacy(twins.endpoint(), limited(twins, "--tool", "prod/chart"), APPS)
    view = tools(client)["prod_chart"]["_meta"]["ui"]["resourceUri"]
    assert read(client, view) == "prod has ui://chart/view.html"
    for uri in ["broker://prod/listed://prod", "ui://broker/prod/other", view.replace("prod", "staging")]:
        assert "error" in client.request("resources/read", uri=uri), uri
    assert "error" in client.call("refresh")
    without = Legacy(twins.endpoint(), limited(twins, "--tool", "prod/return"), APPS)
    assert "error" in without.request("resources/read", uri=view)


@pytest.mark.parametrize("server, tool", [(None, "prod_return"), ("prod", "return")])
def test_a_request_without_a_session_is_served(twins, server, tool):
    client = twins.client(Client, server)
    assert tool in client.names() and said(client.call(tool)) == "prod"
    assert client.start("resources/subscribe", {"uri": "listed://prod"}).status == 400
    assert Client(client.url, "brk_wrong").start_call(tool).status == 401


def test_a_listen_gets_its_result_when_the_gateway_stops(own):
    world = own()
    stream = world.client(Modern).listen()
    world.gateway.process.terminate()
    last = stream.rest()[-1]
    assert last["result"]["_meta"][META + "subscriptionId"] == last["id"]
