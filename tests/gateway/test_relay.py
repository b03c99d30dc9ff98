"""Each era of client with each era of server, which many clients share."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for
from harness.client import META, Legacy, Modern, value

each_client = pytest.mark.parametrize("kind", [Legacy, Modern])
each_server = pytest.mark.parametrize("server", ["legacy", "modern"])
SAMPLING = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}}
FORM = {"method": "elicitation/create", "params": {"message": "Name?", "requestedSchema": {"type": "object"}}}


def unique():
    return str(uuid.uuid4())


def log(level):
    return json.dumps(
        {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": level, "data": level}}
    )


@each_server
@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_a_legacy_client_gets_its_own_revision_and_the_servers_identity(world, server, version):
    client = world.client(Legacy, server, version=version)
    assert client.greeting["result"]["protocolVersion"] == version
    assert client.greeting["result"]["serverInfo"]["name"] == "puppet"
    assert client.call("echo", a=1)["result"] == {"content": [{"type": "text", "text": '{"a": 1}'}]}
    assert len(client.seen("initialize")) == (server == "legacy")


@each_server
def test_a_modern_client_gets_results_of_its_revision(world, server):
    client = world.client(Modern, server)
    assert client.request("server/discover")["result"]["_meta"][META + "serverInfo"]["name"] == "puppet"
    listed = client.request("tools/list")["result"]
    assert (listed["resultType"], listed["ttlMs"], listed["cacheScope"]) == ("complete", 0, "private")
    assert client.request("resources/read", uri="puppet://none")["error"]["code"] == -32602


@each_server
@each_client
def test_unknown_methods_and_fields_pass_with_their_digits(world, kind, server):
    client = world.client(kind, server)
    odd = '{"n":123456789012345678901234567890,"x":0.10000000000000000000001,"e":1E400,"s":"\\ud800\\u00e9"}'
    meta, headers = {}, {"Content-Type": "application/json"}
    if kind is Modern:
        meta = {META + "protocolVersion": "2026-07-28", META + "clientCapabilities": {}}
        headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "puppet/mirror"}
    params = f'{{"odd":{odd},\r\n"_meta":{json.dumps(meta | {"mine": 1})}}}'
    body = f'{{"jsonrpc":"2.0",\n"id":9007199254740993,"method":"puppet/mirror","params":{params}}}'
    stream = client.http("POST", headers, content=body)
    [response] = stream.rest()
    assert odd in stream.reply.text and response["id"] == 9007199254740993
    assert response["result"]["request"]["params"]["_meta"]["mine"] == 1


@each_server
def test_200_clients_with_the_same_ids_and_tokens_each_get_their_own(world, server):
    gates = [unique() for _ in range(200)]

    def begin(number):
        client = world.client([Legacy, Modern][number % 2], server)
        stream = client.start_call("hold", id=0, progress="same", gate=gates[number], steps=3)
        return stream, [stream.next() for _ in range(3)]

    with ThreadPoolExecutor(16) as pool:
        calls = list(pool.map(begin, range(200)))
    world.client(Modern, server).call("release", gates=gates[::-1])
    for gate, (stream, progress) in zip(gates, calls, strict=True):
        expected = [{"progressToken": "same", "progress": step, "message": gate} for step in range(3)]
        assert [message["params"] for message in progress] == expected
        assert [(response["id"], value(response)) for response in stream.rest()] == [(0, gate)]


def test_one_client_may_use_one_id_twice_while_a_slow_call_holds_up_nothing(world):
    client, gates = world.client(Legacy, "legacy"), [unique(), unique()]
    streams = [client.start_call("hold", id="x", progress=0, gate=gate, steps=1) for gate in gates]
    assert client.request("ping")["result"] == {}
    client.call("release", gates=gates)
    assert [value(stream.rest()[-1]) for stream in streams] == gates


@each_server
@each_client
def test_a_cancellation_reaches_the_server_for_that_call_alone(world, kind, server):
    mine, other, gates = world.client(kind, server), world.client(kind, server), [unique(), unique()]
    cancelled, kept = (
        client.start_call("hold", id=7, progress=1, gate=gate, steps=1)
        for client, gate in zip([mine, other], gates, strict=True)
    )
    cancelled.next()
    mine.cancel(cancelled, 7)
    ids = {call["params"]["arguments"].get("gate"): call["id"] for call in other.seen("tools/call")}
    named = lambda: [message["params"]["requestId"] for message in other.seen("notifications/cancelled")]  # noqa: E731
    wait_for(lambda: ids[gates[0]] in named())
    other.call("release", gates=gates)
    assert ids[gates[1]] not in named() and value(kept.rest()[-1]) == gates[1]
    assert cancelled.rest() == []


@each_server
@each_client
@pytest.mark.parametrize("asked", [SAMPLING, FORM], ids=["sampling", "elicitation"])
def test_a_servers_question_reaches_the_caller(world, kind, server, asked):
    client = world.client(kind, server, capabilities={"sampling": {}, "elicitation": {}})
    question, response = client.call_answering("ask", {"action": "accept", "mark": 5}, **asked)
    assert (question["method"], question["params"]) == (asked["method"], asked["params"])
    assert value(response)["result"] == {"action": "accept", "mark": 5}


def test_a_question_is_refused_when_it_is_not_clear_whom_to_ask(world):
    world.puppet("shared", "legacy", instances="shared")
    able, gate = {"sampling": {}, "roots": {}}, unique()
    bystander = (
        world.ready("shared")
        .client(Legacy, "shared", capabilities=able)
        .start_call("hold", progress=0, gate=gate, steps=1)
    )
    bystander.next()
    asker = world.client(Legacy, "shared", capabilities=able)
    assert "not certain" in value(asker.call("ask", **SAMPLING))["error"]["message"]
    asker.call("release", gates=[gate])
    assert [value(message) for message in bystander.rest()] == [gate]
    assert value(asker.call("ask", method="roots/list"))["error"]["code"] == -32601
    assert "roots" not in asker.seen("initialize")[0]["params"]["capabilities"]
    assert value(world.client(Legacy, "shared").call("ask", **SAMPLING))["error"]["code"] == -32601
    world.device.allow("shared", "/bin/false")
    world.gateway.reaches(world.token, "shared", "refused")


def test_only_the_asked_session_can_answer(world):
    client, other = (world.client(Legacy, "legacy", capabilities={"sampling": {}}) for _ in range(2))
    stream = client.start_call("ask", **SAMPLING)
    id = stream.next()["id"]
    other.post(id=id, result={"from": "other"})
    client.post(id=id, result={"from": "caller"})
    assert value(stream.next())["result"] == {"from": "caller"}


def test_a_parked_call_is_continued_once_and_only_with_its_token(world):
    client = world.client(Modern, "legacy", capabilities={"sampling": {}})
    state = client.call("ask", **SAMPLING)["result"]["requestState"]
    retry = {"name": "ask", "requestState": state, "inputResponses": {"input": {"a": 1}}}
    stranger = Modern(client.url, world.gateway.admin("token", "create", "--user", "alice"))
    assert stranger.request("tools/call", **retry)["error"]["code"] == -32602
    assert value(client.request("tools/call", **retry))["result"] == {"a": 1}
    assert client.request("tools/call", **retry)["error"]["code"] == -32602


def test_a_legacy_demand_to_visit_a_page_becomes_a_request_for_input(world):
    visit = {"mode": "url", "url": "https://example.com/", "message": "Sign in"}
    demand = {"code": -32042, "message": "visit", "data": {"elicitations": [{**visit, "elicitationId": "e"}]}}
    able = world.client(Modern, "legacy", capabilities={"elicitation": {"url": {}}})
    assert [r["params"] for r in able.call("fail", **demand)["result"]["inputRequests"].values()] == [visit]
    assert world.client(Modern, "legacy").call("fail", **demand)["error"]["code"] == -32021


@each_server
def test_each_client_gets_logs_at_its_own_level(world, server):
    lines = "\n".join(map(log, ["debug", "info", "error"]))
    levels = lambda stream: [message["params"]["level"] for message in stream.rest()[:-1]]  # noqa: E731
    quiet, loud = world.client(Legacy, server), world.client(Legacy, server)
    assert quiet.request("logging/setLevel", level="error")["result"] == {}
    assert loud.request("logging/setLevel", level="debug")["result"] == {}
    assert levels(quiet.start_call("say", line=lines)) == ["error"]
    assert levels(loud.start_call("say", line=lines)) == ["debug", "info", "error"]
    modern = world.client(Modern, server)
    assert levels(modern.start_call("say", line=lines)) == []
    params = {"name": "say", "arguments": {"line": lines}, "_meta": {META + "logLevel": "info"}}
    assert levels(modern.start("tools/call", params)) == ["info", "error"]


@each_server
@each_client
def test_changes_reach_those_who_subscribed(world, kind, server):
    mine, theirs = f"puppet://{unique()}", f"puppet://{unique()}"
    client = world.client(kind, server)
    stream, other = client.listen(mine), world.client(kind, server).listen(theirs, mine)
    for uri in [theirs, mine]:
        client.call("touch", uri=uri)
    updated = lambda stream: stream.until("notifications/resources/updated")["params"]["uri"]  # noqa: E731
    assert updated(stream) == mine
    assert [updated(other), updated(other)] == [theirs, mine]
    client.call("add", name=unique())
    changed = stream.until("notifications/tools/list_changed")
    assert kind is Legacy or changed["params"]["_meta"][META + "subscriptionId"] == 0
    stream.hang_up(), other.hang_up()


def test_the_server_watches_a_resource_until_its_last_subscriber_leaves(world):
    uri, first, second = (
        f"puppet://{unique()}",
        world.client(Legacy, "legacy"),
        world.client(Legacy, "legacy"),
    )
    count = lambda method: [m["params"]["uri"] for m in first.seen(f"resources/{method}")].count(uri)  # noqa: E731
    first.listen(uri)
    stream = second.listen(uri)
    first.request("resources/unsubscribe", uri=uri)
    first.call("touch", uri=uri)
    stream.until("notifications/resources/updated")
    assert (count("subscribe"), count("unsubscribe")) == (1, 0)
    assert second.http("DELETE").status == 200
    wait_for(lambda: count("unsubscribe") == 1)
    assert second.start("ping").status == 404


def test_a_broken_stream_is_resumed_and_its_call_is_not_cancelled(world):
    client, gate = world.client(Legacy, "legacy"), unique()
    stream = client.start_call("hold", id="call", progress=1, gate=gate, steps=3)
    stream.next()
    stream.hang_up()
    client.call("release", gates=[gate])
    for _ in range(3):
        *progress, response = client.resume(stream).rest()
        assert [message["params"]["progress"] for message in progress] == [1, 2]
        assert (response["id"], value(response)) == ("call", gate)


def test_the_get_stream_is_resumed_and_a_new_one_replaces_it(world):
    client, uris = world.client(Legacy, "legacy"), [f"puppet://{unique()}" for _ in range(2)]
    stream = client.listen(*uris)
    client.call("touch", uri=uris[0])
    stream.until("notifications/resources/updated")
    stream.hang_up()
    client.call("touch", uri=uris[1])
    resumed = client.resume(stream)
    assert resumed.until("notifications/resources/updated")["params"]["uri"] == uris[1]
    newer = client.listen()
    assert resumed.rest() == []
    newer.hang_up()


def test_newer_shapes_are_fitted_to_older_clients(world):
    link, audio = (
        {"type": "resource_link", "uri": "a://b", "name": "b"},
        {"type": "audio", "data": "", "mimeType": "a/b"},
    )
    result = {"content": [link, audio], "structuredContent": [1]}
    old = world.client(Legacy, "modern", version="2024-11-05").call("say", line="", result=result)["result"]
    assert [block["type"] for block in old["content"]] == ["text", "resource"]
    newer = world.client(Legacy, "modern").call("say", line="", result=result)["result"]
    assert newer == {**result, "structuredContent": {"result": [1]}}


def test_a_batch_is_split_for_the_one_revision_that_has_them(world):
    call = {"jsonrpc": "2.0", "method": "tools/call"}
    batch = [{**call, "id": n, "params": {"name": "echo", "arguments": {"n": n}}} for n in range(3)]
    [responses] = world.client(Legacy, "legacy", version="2025-03-26").http("POST", json=batch).rest()
    assert sorted((response["id"], value(response)["n"]) for response in responses) == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]
    assert world.client(Legacy, "legacy").http("POST", json=batch).status == 400


def test_large_messages_pass_both_ways(world):
    client, text = world.client(Modern, "legacy"), "é" * 1_500_000
    assert value(client.call("echo", text=text)) == {"text": text}
    assert len(client.call("big", size=20 << 20)["result"]["content"][0]["text"]) == 20 << 20


def test_a_structured_result_of_null_is_none_to_a_legacy_client(world):
    result = {"content": [], "structuredContent": None}
    assert world.client(Legacy, "legacy").call("say", times=0, result=result)["result"] == {"content": []}
