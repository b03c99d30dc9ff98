"""A process for each client: who gets which, how many there can be, and when they stop."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.stateful import SAMPLING, Stateful, do, logs, new_token, start
from harness import wait_for
from harness.client import Legacy, Modern, value


def pid(client):
    return do(client)["pid"]


def test_each_credential_name_and_set_of_capabilities_has_a_process_for_all_its_sessions(own):
    server = Stateful(own())
    editor = server.client("editor")
    do(editor, ["note", "prod"])
    others = [
        server.client("chat"),
        server.client("editor", token=new_token(server.world)),
        server.client("editor", capabilities={"sampling": {}}),
    ]
    assert [do(other)["notes"] for other in others] == [[], [], []]
    assert len({pid(client) for client in [editor, *others]}) == 4
    for again in [server.client("editor"), server.client("editor", Modern)]:
        assert do(again)["notes"] == ["prod"]
    assert do(server.client("editor", merged=True), tool="s_do")["notes"] == ["prod"]

    status = server.world.broker.run("ctl", "status", check=False).stdout
    assert (status.count("editor"), status.count("chat")) == (3, 1), status


def test_a_server_is_told_its_clients_own_name_and_capabilities_but_for_roots(own):
    server = Stateful(own())
    apps = {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}
    for declared in [{}, {"elicitation": {}, "extensions": apps}]:
        opening = do(server.client("editor", capabilities={**declared, "roots": {}}))["opening"]
        assert (opening["capabilities"], opening["clientInfo"]["name"]) == (declared, "editor")


@pytest.mark.parametrize(
    "quirk, instances", [("refuses-form", "client"), ("refuses-form", "shared"), ("dies-of-form", "client")]
)
def test_a_server_that_cannot_bear_a_newer_capability_still_works(own, quirk, instances):
    server = Stateful(own(), quirk, instances=instances)
    assert do(server.client(merged=True), tool="s_do")["opening"]["capabilities"] == {}


def test_a_rule_can_give_each_session_a_process_which_ends_with_it(own):
    server = Stateful(own(), instances="session")
    first, second = server.client(), server.client()
    pids = [pid(first), pid(second)]
    assert pids[0] != pids[1] and pid(first) == pids[0]
    assert pid(server.client(kind=Modern)) == pid(server.client(kind=Modern))
    assert first.http("DELETE").status == 200
    wait_for(lambda: pids[0] not in server.pids() and pids[1] in server.pids())


def test_what_a_process_says_outside_a_call_goes_to_its_own_client_alone(own):
    server = Stateful(own())
    asker, other = (server.client(name, capabilities={"sampling": {}}) for name in ["asker", "other"])
    heard, overheard = asker.listen(), other.listen()
    do(asker, ["later", ["hold", "go"], ["log", "private"], SAMPLING])
    (server.folder / "go").touch()
    wait_for(lambda: heard.next().get("params", {}).get("data") == "private")
    heard.until("sampling/createMessage")
    do(other, ["later", ["sleep", 0.1], ["log", "own"]])
    assert overheard.until("notifications/message")["params"]["data"] == "own"


def test_a_crash_is_reported_to_its_own_client_and_the_next_call_starts_a_new_process(own):
    server = Stateful(own())
    crasher, other = server.client("crasher"), server.client("other")
    others = pid(other)
    response = start(crasher, ["complain", "about PRIVATE"], ["crash"]).rest()[-1]
    assert "about PRIVATE" in response["error"]["message"]
    status = server.world.gateway.servers(server.world.token)["s"]
    assert status["state"] == "ready" and "dashboard" in status["error"] and "PRIVATE" not in str(status)
    *before, response = start(crasher).rest()
    assert "result" in response and "had ended" in logs(before)[0]
    assert pid(other) == others


def test_the_longest_idle_makes_room_and_with_none_idle_the_call_is_refused(own):
    server = Stateful(own())
    clients = [server.client(f"client-{number}") for number in range(17)]
    pids = [pid(client) for client in clients[:16]]
    pid(clients[0])
    newest = pid(clients[16])
    wait_for(lambda: server.pids() == {pids[0], *pids[2:], newest})

    held = [start(client, ["hold", "go"]) for client in [clients[0], *clients[2:]]]
    assert [logs([stream.next()]) for stream in held] == [["holding"]] * 16
    error = start(clients[1]).rest()[-1]["error"]
    assert error["code"] == -31003 and "(16), and none is idle" in error["message"]
    (server.folder / "go").touch()
    assert all("result" in stream.rest()[-1] for stream in held)
    assert pid(clients[1]) not in pids


def test_an_idle_process_stops_and_its_client_is_told_at_its_next_call(own):
    server = Stateful(own(), idle="1s")
    client = server.client()
    do(client, ["note", "kept"])
    server.at_rest()
    *before, response = start(client).rest()
    assert value(response)["notes"] == []
    assert ["was stopped for being idle" in text for text in logs(before)] == [True]


@pytest.mark.parametrize("kind, merged", [(Legacy, False), (Legacy, True), (Modern, True)])
def test_an_open_stream_or_call_keeps_a_process_from_being_idle(own, kind, merged):
    server = Stateful(own(), idle="1s")
    tool = "s_do" if merged else "do"
    listening, calling, absent = (server.client(name, kind, merged=merged) for name in "abc")
    stream = listening.listen()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(do, calling, ["hold", "go"], ["about"], tool=tool)
        kept = do(listening, tool=tool)["pid"]
        wait_for(lambda: len(server.pids()) == 2)
        gone = do(absent, tool=tool)["pid"]
        wait_for(lambda: gone in server.pids())
        wait_for(lambda: gone not in server.pids())
        assert len(server.pids()) == 2 and kept in server.pids()
        (server.folder / "go").touch()
        call.result()
    stream.hang_up()
    server.at_rest()


@pytest.mark.parametrize("instances", ["client", "shared"])
def test_a_rule_that_is_never_idle_has_a_process_before_its_first_client(own, instances):
    server = Stateful(own(), instances=instances, idle="never")
    listed = 1 if instances == "client" else 0
    wait_for(lambda: server.starts() == listed + 1 and len(server.pids()) == 1)
    waiting = int((server.folder / "starts").read_text().split()[-1])
    assert pid(server.client()) == waiting
    assert "error" in start(server.client(), ["crash"]).rest()[-1]
    wait_for(lambda: server.pids() - {waiting})


def test_two_cold_starts_do_not_install_at_once(own):
    server = Stateful(own(), "installs")
    server.at_rest()
    (server.folder / "cache").unlink()
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(pid, [server.client(name) for name in "abc"]))) == 3


def test_a_server_that_cannot_run_twice_gets_the_command_that_shares_it(own):
    server = Stateful(own(), "locks")
    first = pid(server.client("first"))
    message = start(server.client("second")).rest()[-1]["error"]["message"]
    assert "broker ctl server grant s --instances shared" in message
    assert pid(server.client("first")) == first
    server.world.broker.run("ctl", "server", "grant", "s", "--instances", "shared")
    wait_for(lambda: first not in server.pids())
    server.world.ready("s")
    assert pid(server.client("first")) == pid(server.client("second"))


@pytest.mark.parametrize("instances", ["client", "shared"])
def test_a_client_keeps_its_process_when_the_gateway_and_tunneld_are_killed(own, instances):
    world = own()
    server = Stateful(world, instances=instances)
    clients = [server.client(name, capabilities={"sampling": {}}) for name in "ab"]
    pids = [pid(client) for client in clients]
    stored = "SELECT memory FROM handshakes"
    wait_for(lambda: world.gateway.stored(stored).count('"is_open":true') == len(set(pids)))
    world.gateway.kill()
    next(child for child in world.device.process.children() if child.name() == "broker-tunneld").kill()
    world.gateway.start()
    world.ready("s")
    assert [pid(client) for client in clients] == pids
    question, _ = clients[0].call_answering("do", {}, steps=[SAMPLING])
    assert question["method"] == "sampling/createMessage"


def test_server_restart_ends_every_process_and_revoking_a_token_ends_its_own(own):
    server = Stateful(own())
    world = server.world
    doomed = pid(server.client(token=new_token(world, "--label", "doomed")))
    kept = pid(server.client())
    tokens = json.loads(world.gateway.admin("token", "list", "--json"))
    world.gateway.admin("token", "revoke", *[it["id"] for it in tokens if it["label"] == "doomed"])
    wait_for(lambda: server.pids() == {kept})

    world.broker.run("ctl", "server", "restart", "s")
    wait_for(lambda: kept not in server.pids())
    assert pid(server.client()) not in (kept, doomed)


def test_a_description_of_a_client_that_is_too_large_to_keep_starts_nothing(own):
    server = Stateful(own())
    starts = server.at_rest()
    name = "x" * (64 << 10)
    assert "over 64 KiB" in server.client(name).greeting["error"]["message"]
    assert "over 64 KiB" in start(server.client(name, Modern)).rest()[-1]["error"]["message"]
    assert server.starts() == starts


def test_no_client_can_send_the_gateways_own_requests(own):
    server = Stateful(own(), instances="shared")
    client = server.client()
    before = pid(client)
    for method in ["broker/stopInstance", "broker/endSession", "broker/relist"]:
        assert client.request(method)["error"]["code"] == -32601
    assert pid(client) == before


def test_a_secret_in_a_refused_handshake_stays_on_the_device_and_is_masked_there(own):
    world = own()
    server = Stateful(world, "quotes-key", ready=False, env={"WORD": "nothing secret"})
    assert "rejects nothing secret" in world.gateway.reaches(world.token, "s", "failed")["error"]
    server.change_rule()
    world.broker.run("ctl", "server", "secret", "set", "s", "WORD", input="öpen sesame")
    error = wait_for(lambda: "ctl logs" in (it := world.gateway.servers(world.token)["s"]["error"]) and it)
    assert "sesame" not in error
    command = error[error.index("ctl logs") :].split()
    assert "the service rejects ***" in wait_for(lambda: world.broker.run(*command).stdout)
    tested = world.broker.run("ctl", "server", "test", "s", check=False)
    assert "the service rejects ***" in tested.stderr and "sesame" not in tested.stdout + tested.stderr
