"""AAuth against the reference's person server, and a resource that verifies with the reference's library."""

import base64
import contextlib
import json
import re
import types

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from connect.keychain import start_keychain
from connect.peers import Legacy, start_node, web
from harness import TOOLS, Broker, wait_for

MOCKIN = TOOLS / "node/node_modules/@hellocoop/mockin/src/server.js"


@pytest.fixture(scope="module")
def servers(binaries, node_dir):
    with Broker(binaries) as host:
        person = start_node(host, node_dir, MOCKIN, env={"PORT": str(host.reserve_port())})
        yield person, start_node(host, node_dir, node_dir / "connect/resource.js")


@pytest.fixture
def world(broker, serve, servers):
    """An agent whose site is served but still empty, a person server that approves, and a resource."""
    person, resource = servers

    def publish(request):
        with contextlib.suppress(FileNotFoundError):
            return 200, (broker.top / request.path[1:]).read_bytes()

    def mock(**settings):
        usual = {"auto_approve": True, "requirement": None, "person_requirement": None, "error": None}
        web.put(f"{person}/mock/aauth", json=usual | settings).raise_for_status()

    web.delete(f"{person}/mock").raise_for_status()
    web.get(f"{resource}/reset")
    return types.SimpleNamespace(agent=serve(publish).url, person=person, resource=resource, mock=mock)


@pytest.fixture
def agent(broker, connect, world):
    """Makes the agent, and returns a function that opens a bridge to a path of the resource."""
    broker.run(
        "connect", "init", "--agent-url", world.agent, "--person-server", world.person, "--key-file", "key"
    )
    return lambda path, *args: connect(world.resource + path, "--key-file", "key", *args).open()


def caller(answer):
    assert "result" in answer, answer
    return answer["result"]["caller"]


def calls(world):
    """The kind of token in each tool call that the resource has verified."""
    return [
        entry["kind"] for entry in web.get(f"{world.resource}/log").json() if entry["method"] == "tools/call"
    ]


def test_the_whole_flow_runs_once_and_its_token_is_kept(agent, world, tabs):
    world.mock(person_requirement="approval", requirement="interaction")
    bridge = agent("/auth?query=1")
    assert [caller(bridge.call("who"))["scope"] for _ in range(2)] == ["mcp", "mcp"]
    assert calls(world) == ["agent", "person", "auth", "auth"]
    [page] = wait_for(tabs)
    assert page.startswith(f"{world.person}/aauth/consent?code=")


def test_twenty_first_calls_open_one_consent_and_then_run_together(agent, world, tabs):
    world.mock(requirement="interaction", auto_approve=False)
    bridge = agent("/auth")
    ids = [bridge.begin("meet", size=20) for _ in range(20)]
    wait_for(lambda: calls(world).count("person") == 20)
    web.get(wait_for(tabs)[0]).raise_for_status()
    assert {caller(bridge.expect(id=id))["kind"] for id in ids} == {"auth"}
    assert len(tabs()) == 1


def test_a_step_up_holds_up_neither_calls_nor_the_event_stream(agent, world, tabs):
    bridge = agent("/auth")
    caller(bridge.call("who"))
    world.mock(requirement="interaction", auto_approve=False)
    admin = bridge.begin("admin")
    wait_for(tabs)
    assert caller(bridge.call("who"))["scope"] == "mcp"
    wait_for(lambda: web.get(f"{world.resource}/announce").json())
    bridge.expect(method="notifications/tools/list_changed")
    assert admin not in [message.get("id") for message in bridge.messages]
    web.get(tabs()[0])
    assert caller(bridge.expect(id=admin))["scope"] == "mcp admin"


def test_calls_go_on_when_every_key_is_rotated(broker, agent, world):
    broker.run("connect", "init", "--agent-url", world.agent, "--key-file", "next")
    bridge = agent("/auth", "--token-lifetime", "5")

    def key():
        """On a loaded machine, tokens this short-lived can run out in the middle of a flow."""
        answer = bridge.call("who")
        return None if re.search("expired|invalid_jwt", str(answer.get("error"))) else caller(answer)["jkt"]

    first = wait_for(key, 60)
    (broker.top / "next").replace(broker.top / "key")
    web.get(f"{world.resource}/rotate")
    # The person server has to be told to drop the resource's old key.
    web.delete(f"{world.person}/mock")
    wait_for(lambda: key() not in (None, first), 60)
    roots = [entry["kid"] for entry in web.get(f"{world.resource}/log").json() if entry["kind"] == "agent"]
    assert roots[0] != roots[-1] == json.loads((broker.top / "key").read_text())["kid"]


def test_an_agent_token_names_the_agent_and_flags_beat_variables_and_the_config(connect, agent, world):
    def claims(*args, **env):
        bridge = connect(f"{world.resource}/agent", *args, env={"AAUTH_KEY_FILE": "key", **env})
        token = caller(bridge.open().call("who"))
        return token["iss"], token["sub"].split("@")[0], token["ps"], token["exp"] - token["iat"]

    env = {"AAUTH_LOCAL": "env", "AAUTH_PERSON_SERVER": "https://ps.invalid/", "AAUTH_TOKEN_LIFETIME": "99"}
    assert claims() == (world.agent, "aauth:local", world.person, 3600)
    assert claims(**env) == (world.agent, "aauth:env", "https://ps.invalid", 99)
    assert claims("--local", "flag", **env)[1] == "aauth:flag"
    assert claims(**dict.fromkeys([*env, "AAUTH_AGENT_URL", "AAUTH_DIR"], "")) == claims()


def test_empty_variables_name_no_agent(broker, connect, serve):
    names = ["AGENT_URL", "LOCAL", "PERSON_SERVER", "TOKEN_LIFETIME", "KEY_FILE", "DIR"]
    broker.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={broker.top}/absent"
    bridge = connect(serve(Legacy()).url, env={f"AAUTH_{name}": "" for name in names})
    assert "result" in bridge.open().call("echo")


def test_a_person_token_is_shown_without_a_new_challenge(agent, world):
    bridge = agent("/person")
    assert [caller(bridge.call("who"))["kind"] for _ in range(2)] == ["person", "person"]
    assert calls(world) == ["agent", "person", "person"]


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


@pytest.fixture
def current(broker, serve, node_dir, world):
    """Makes the person server one of the current draft: mockin, behind a check of `presented_token`.

    It first answers auth token requests with the errors in `faults`, and keeps the others in `accepted`.
    """
    state = types.SimpleNamespace(faults=[], accepted=[])

    def route(request):
        if "resource_token" in request.json:
            if state.faults:
                return 400, {"error": state.faults.pop()}
            named = claims_of(request.json["resource_token"])["presented_jti"]
            if (
                "presented_token" not in request.json
                or claims_of(request.json["presented_token"])["jti"] != named
            ):
                return 400, {"error": "invalid_presented_token"}
            state.accepted.append(request.json)
        reply = web.request(
            request.verb, mockin + request.path, headers=request.headers.items(), content=request.body
        )
        return reply.status_code, reply.content

    world.person = serve(route).url
    mockin = start_node(
        broker, node_dir, MOCKIN, env={"ISSUER": world.person, "PORT": str(broker.reserve_port())}
    )
    return state


def test_an_auth_token_request_has_the_token_that_the_resource_was_shown(current, agent):
    bridge = agent("/auth")
    assert [caller(bridge.call(tool))["scope"] for tool in ["who", "admin"]] == ["mcp", "mcp admin"]
    assert [claims_of(body["presented_token"]).get("scope") for body in current.accepted] == [None, "mcp"]
    assert {body["login_hint"] for body in current.accepted} == {"ann@example.com"}


@pytest.mark.parametrize("fault", ["expired_presented_token", "revoked_presented_token"])
def test_a_presented_token_that_has_ended_starts_the_flow_over(current, agent, world, fault):
    current.faults.append(fault)
    assert caller(agent("/auth").call("who"))["kind"] == "auth"
    assert calls(world) == ["agent", "person", "agent", "person", "auth"]


def test_a_question_from_the_person_server_does_not_stall_the_flow(agent, world):
    world.mock(requirement="clarification")
    assert caller(agent("/auth").call("who"))["kind"] == "auth"


def test_a_denial_fails_the_call_and_a_later_call_asks_again(agent, world):
    world.mock(error="denied")
    bridge = agent("/auth")
    assert "denied" in bridge.call("who")["error"]["message"]
    world.mock()
    caller(bridge.call("who"))


def test_a_resource_may_defer_its_answer_for_an_auth_token(agent, world):
    assert caller(agent("/later").call("who"))["kind"] == "auth"
    assert calls(world) == ["agent", "person"]


def test_a_resources_own_consents_open_one_tab_at_a_time(agent, world, tabs):
    bridge = agent("/interaction")
    ids = [bridge.begin("who") for _ in range(5)]
    wait_for(lambda: len(calls(world)) == 5)
    web.get(wait_for(tabs)[0])
    assert all(caller(bridge.expect(id=id)) for id in ids)
    assert (len(tabs()), len(calls(world))) == (1, 5)


def test_a_foreign_location_is_not_polled(agent, serve, tabs):
    other = serve(Legacy())
    assert "refusing to poll" in agent("/interaction/foreign").call("who", to=other.url)["error"]["message"]
    assert other.seen == [] and tabs() == []


@pytest.mark.parametrize("forgery", ["iss", "ps", "sub", "agent_jkt", "presented_jti", "signature"])
def test_a_forged_resource_token_is_not_exchanged(agent, forgery):
    message = agent(f"/forged/{forgery}").call("who")["error"]["message"]
    assert ("signature is not by any key" if forgery == "signature" else f"`{forgery}` is wrong") in message


def test_a_session_token_is_returned_under_the_signature(agent):
    bridge = agent("/session")
    shown = [caller(bridge.call("who", next=value))["shown"] for value in ["one", "not valid", "two=", "x"]]
    assert shown == [False, "AAuth one", "AAuth one", "AAuth two="]


def test_the_components_that_a_resource_demands_are_covered(agent):
    caller(agent("/picky").call("who"))


def test_without_a_person_server_it_says_what_is_out_of_reach(broker, connect, world):
    broker.run("connect", "init", "--agent-url", world.agent, "--key-file", "key")
    bridge = connect(f"{world.resource}/person", "--key-file", "key").open()
    wait_for(lambda: "no person server is set" in bridge.log)
    assert "--person-server" in bridge.call("who")["error"]["message"]


def test_an_unpublished_key_gets_advice(broker, connect, agent, world):
    broker.run("connect", "init", "--agent-url", world.agent, "--key-file", "other", "--out", "elsewhere")
    assert (
        f"{world.agent} publishes the key"
        in connect(f"{world.resource}/agent", "--key-file", "other").failure()
    )


def test_a_p256_key_signs_under_its_published_id(broker, connect, world):
    numbers = ec.generate_private_key(ec.SECP256R1()).private_numbers()
    parts = {"x": numbers.public_numbers.x, "y": numbers.public_numbers.y, "d": numbers.private_value}
    jwk = {name: base64.urlsafe_b64encode(n.to_bytes(32)).decode().rstrip("=") for name, n in parts.items()}
    jwk |= {"kty": "EC", "crv": "P-256"}
    (broker.top / "key").write_text(json.dumps(jwk | {"kid": "published"}))
    broker.run("connect", "init", "--agent-url", world.agent, "--key-file", "key")
    (broker.top / "key").write_text(json.dumps(jwk | {"kid": "local"}, indent=2), "utf-8-sig", newline="\r\n")
    token = caller(connect(f"{world.resource}/agent", "--key-file", "key").open().call("who"))
    assert (token["alg"], token["kid"], token["cnf"]["jwk"]["alg"]) == ("ES256", "published", "ES256")


def test_init_replaces_no_key_and_keeps_the_rest_of_the_config(broker):
    config = broker.top / ".aauth/config.json"
    config.parent.mkdir()
    config.write_text('{"agents": {"https://z.invalid": {"keys": {}, "hosting": {"platform": "p"}}}, "x": 1}')
    init = ["connect", "init", "--agent-url", "https://a.invalid", "--key-file", "key"]
    assert ".well-known/jwks.json" in broker.run(*init).stdout
    key = (broker.top / "key").read_text()
    assert "Kept" in broker.run(*init).stdout
    assert (broker.top / "key").read_text() == key and (broker.top / "key").stat().st_mode & 0o777 == 0o600
    [published] = json.loads((broker.top / ".well-known/jwks.json").read_text())["keys"]
    assert (
        published | {"d": json.loads(key)["d"]} == json.loads(key) | {"use": "sig"} and "d" not in published
    )
    saved = json.loads(config.read_text())
    assert list(saved["agents"]) == ["https://z.invalid", "https://a.invalid"]
    assert (saved["x"], saved["agents"]["https://z.invalid"]["hosting"]) == (1, {"platform": "p"})


@pytest.mark.parametrize(("challenge", "shown"), [({}, True), ({"www-authenticate": "Basic realm=a"}, False)])
def test_a_configured_agent_is_not_shown_to_a_server_that_names_another_scheme(
    broker, connect, serve, world, keychain, challenge, shown
):
    broker.run("connect", "init", "--agent-url", world.agent)
    server = serve(lambda _: (401, b"", challenge))
    assert "--token-file or --header" in connect(server.url + "/mcp").failure()
    assert any(request.headers["signature"] for request in server.seen) == shown


def test_init_refuses_a_config_of_the_wrong_shape(broker):
    config = broker.top / ".aauth/config.json"
    config.parent.mkdir()
    config.write_text(damaged := '{"agents": {"https://a.invalid": []}}')
    done = broker.run("connect", "init", "--agent-url", "https://a.invalid", "--key-file", "key", check=False)
    assert (done.returncode, config.read_text()) == (1, damaged) and "config.json" in done.stderr


@pytest.fixture
def no_keychain(broker):
    broker.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={broker.top}/absent"


@pytest.mark.usefixtures("no_keychain")
def test_a_key_in_hardware_is_not_supported_and_bothers_no_other_server(broker, connect, serve, world):
    (broker.top / ".aauth").mkdir()
    agents = {world.agent: {"keys": {"k": {"backend": "yubikey-piv", "algorithm": "ES256", "keyId": "9e"}}}}
    (broker.top / ".aauth/config.json").write_text(json.dumps({"agents": agents}))
    assert "hardware (yubikey-piv), which is not supported" in connect(f"{world.resource}/agent").failure()
    plain = serve(Legacy())
    connect(plain.url).open()
    assert {request.headers["signature"] for request in plain.seen} == {None}


@pytest.mark.usefixtures("no_keychain")
@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["--agent-url", "https://a.invalid"], "pass --key-file"),
        (["--agent-url", "https://a.invalid/path"], "must be https://HOST"),
        (["--agent-url", "https://a.invalid", "--local", "a+b"], "--local must be"),
        (["--agent-url", "https://a.invalid", "--key-file", "bad"], "not an Ed25519 or P-256 JWK"),
        (["--key-file", "bad"], "pass --agent-url"),
    ],
)
def test_bad_settings_are_refused_at_once(broker, args, advice):
    (broker.top / "bad").write_text('{"kty": "RSA", "d": "s3cret"}')
    done = broker.run("connect", "https://mcp.invalid", *args, check=False)
    assert done.returncode == 1 and advice in done.stderr and "s3cret" not in done.stderr


@pytest.fixture
def keychain(broker, node_dir):
    return start_keychain(broker, node_dir)


def test_keychain_entries_are_shared_with_the_reference_tools(broker, connect, world, keychain):
    broker.run("connect", "init", "--agent-url", world.agent, "--person-server", world.person)
    secret = json.loads(keychain(world.agent, "getPassword()"))
    assert caller(connect(f"{world.resource}/auth").open().call("who"))["kind"] == "auth"

    # As the reference once wrote it, with an unpublished key as the current one, and without a config.
    broker.run("connect", "init", "--agent-url", world.agent, "--key-file", "new", "--out", "elsewhere")
    keys = {
        "old": secret["keys"][secret["current"]] | {"alg": "EdDSA"},
        "new": json.loads((broker.top / "new").read_text()),
    }
    keychain(world.agent, "deletePassword()")
    keychain(world.agent, f"setPassword(JSON.stringify({json.dumps({'current': 'new', 'keys': keys})}))")
    (broker.top / ".aauth/config.json").unlink()
    assert caller(connect(f"{world.resource}/agent").open().call("who"))["kid"] == secret["current"]


def test_an_empty_bus_address_counts_as_unset(broker, world, keychain):
    address = broker.env["DBUS_SESSION_BUS_ADDRESS"]
    broker.env["DBUS_SESSION_BUS_ADDRESS"] = ""
    broker.run("connect", "init", "--agent-url", world.agent)
    broker.env["DBUS_SESSION_BUS_ADDRESS"] = address
    [published] = json.loads((broker.top / ".well-known/jwks.json").read_text())["keys"]
    assert json.loads(keychain(world.agent, "getPassword()"))["current"] == published["kid"]
