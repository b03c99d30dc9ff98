"""Rules that have a `url`, against the official SDK's HTTP server and authorization server."""

import json
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from connect.peers import Bridge, Server, result, start_node, web
from connect.peers import Legacy as ScriptedServer
from ctl.owner import call
from harness import TOOLS, Broker, wait_for
from harness.client import Legacy
from harness.files import files_with
from harness.proxy import NamingProxy
from harness.tls import Authority

KEY = "k3y-for-the-header"
IN_PATH = "a1b2c3d4e5f6a7b8c9d0e1f2"


class Site:
    def __init__(self, origin):
        self.origin = origin

    def control(self, **changes):
        return web.post(f"{self.origin}/control", json=changes).json()


@pytest.fixture(scope="module")
def origin(binaries, node_dir):
    with Broker(binaries) as host:
        log = host.top / "site.out"
        host.launch(["node", node_dir / "connect/guarded.js"], log=log)
        yield wait_for(lambda: re.search(r"ready (\S+)\n", log.read_text()), 60)[1]


@pytest.fixture
def site(origin):
    site = Site(origin)
    site.control(access={}, refresh={}, refreshes=0, reuses=0, held=False, metadata=None)
    return site


class Instance(Bridge):
    """One process of a rule, in its sandbox, with no daemon."""

    command = ("stdio", *(["--user", "nobody"] if os.getuid() == 0 else []), "--server")


def log_in(ctl, name, *options):
    """Plays the browser. Returns all that was printed."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = ctl.broker.start("ctl", "server", "login", name, "--no-open", *options, **pipes)
    said = ""
    for line in process.stdout:
        said += line
        if page := re.search(r", open (\S+)", line):
            web.get(page[1])
    assert process.wait(60) == 0, said
    return said


def tools_of(gateway, server):
    listed = Legacy(f"{gateway.url}/mcp/{server}", gateway.token).request("tools/list").get("result", {})
    return [tool["name"] for tool in listed.get("tools", [])]


def test_a_remote_server_is_served_filtered_and_its_secrets_stay_on_the_device(ctl, online, site):
    url = f"{site.origin}/keyed/{IN_PATH}?api_key=qu3ry&mode=fast"
    ctl("server", "add", "r", "--url", url, "-H", "X-Key: ${KEY}", env={"KEY": KEY})
    assert ctl.rules()["r"] == {
        "url": f"{site.origin}/keyed/{{URL_KEY}}?api_key={{API_KEY}}&mode=fast",
        "headers": {"X-Key": "{X_KEY}"},
    }
    seen = wait_for(lambda: call(online, online.token, "r"), 60)
    assert (site.origin + seen["url"], seen["headers"]["x-key"]) == (url, KEY)
    for secret in [KEY, IN_PATH, "qu3ry"]:
        assert files_with(secret, ctl.top) == {"secrets.json"} and secret not in ctl.said
        assert not any(
            secret in " ".join(child.cmdline()) for child in online.daemon.children(recursive=True)
        )
    assert not files_with(site.origin, online.data)

    with (ctl.home / "policy.toml").open("a") as policy:
        policy.write('tools = { deny = ["admin"] }\n')
    wait_for(lambda: tools_of(online, "r") == ["report"], 60)


def test_the_backend_cannot_choose_the_url(ctl, online, site):
    other = ctl.broker.enter_context(Server(lambda _: (404, b"")))
    ctl("server", "add", "r", "--url", f"{site.origin}/open")
    online.ready(online.token, "r")
    online.request_server(online.key, "r", "broker", "connect", other.url)
    wait_for(lambda: ctl.status()["awaiting_approval"] == ["r"], 30)
    assert "the backend may change nothing" in ctl.fails("server", "approve", "r")
    assert "remove `remote_env`" in ctl.fails("server", "grant", "r", "--allow-value", "HTTPS_PROXY")
    ctl("server", "submit", "r")
    assert wait_for(lambda: call(online, online.token, "r"), 60)["url"] == "/open"
    assert not other.seen


def test_status_asks_for_a_login_and_the_server_works_after_it(ctl, online, site):
    ctl("server", "add", "r", "--url", f"{site.origin}/mcp")
    wait_for(lambda: not call(online, online.token, "r") and ctl.status()["needs"] == {"r": "login"}, 60)
    status = ctl("status", check=False)
    assert status.returncode == 1 and "broker ctl server login r" in status.stdout

    log_in(ctl, "r")
    assert ctl.rules()["r"]["hosts"] == [site.control()["issuer"].removeprefix("http://")]
    assert ctl.status()["needs"] == {}
    wait_for(lambda: call(online, online.token, "r"), 60)
    site.control(access={})
    assert call(online, online.token, "r") and site.control()["refreshes"] == 1

    site.control(access={}, refresh={})
    failed = Legacy(f"{online.url}/mcp/r", online.token).call("report")
    assert "broker ctl server login r" in json.dumps(failed)
    assert ctl.status()["needs"] == {"r": "login"}
    log_in(ctl, "r")
    wait_for(lambda: call(online, online.token, "r"), 60)

    assert files_with("t0ken-", ctl.top) == {"secrets.json", "tokens.json"}
    ctl("server", "remove", "r")
    assert not files_with("t0ken-", ctl.top)


def test_status_shows_a_refused_key_until_it_is_taken_again(ctl, site):
    ctl("server", "add", "bearer", "--url", f"{site.origin}/mcp", "-H", "Authorization: Bearer k3y")
    ctl.fails("server", "test", "bearer")
    assert ctl.status()["needs"] == {"bearer": "key"}
    site.control(access={"k3y": ["read"]})
    ctl("server", "test", "bearer")
    assert ctl.status()["needs"] == {}


def test_no_colleague_gets_the_owners_login(ctl, online, site):
    ctl("server", "add", "r", "--url", f"{site.origin}/mcp", "--shareable")
    assert "--not-shareable" in ctl.fails("server", "login", "r")
    ctl("server", "grant", "r", "--not-shareable")
    log_in(ctl, "r")
    assert "has your login" in ctl.fails("server", "grant", "r", "--shareable")

    policy = ctl.home / "policy.toml"
    by_hand = 'shareable = true\ntools = { deny = ["admin"] }'
    policy.write_text(policy.read_text().replace("shareable = false", by_hand))
    wait_for(lambda: tools_of(online, "r") == ["report"], 60)
    token = online.add_user("colleague")
    slug = online.admin("server", "share", "r", "--with", "colleague").rsplit("/")[-1]
    online.reaches(token, slug, "refused")
    assert not call(online, token, slug) and call(online, online.token, "r")
    # The stored lists of a shareable server are read in a home that is nobody's.
    assert {home.name for home in (ctl.home / "state/homes").glob("*/")} - {f"r@{0:016}"} == {"r"}


def test_it_reaches_only_its_own_host_and_its_login_server(ctl, site):
    ctl("server", "add", "r", "--url", f"{site.origin}/mcp")
    log_in(ctl, "r")
    [issuer] = ctl.rules()["r"]["hosts"]
    ctl("server", "grant", "r", "--revoke-host", issuer)
    site.control(access={})
    denied = ctl("server", "test", "r", check=False)
    port = issuer.split(":")[1]
    assert denied.returncode == 1 and re.search(rf"grant r --host \S+:{port}", denied.stdout)
    assert site.control()["refreshes"] == 0
    ctl("server", "grant", "r", "--host", issuer)
    ctl("server", "test", "r")


def test_processes_that_refresh_at_once_keep_the_login(ctl, site):
    ctl("server", "add", "r", "--url", f"{site.origin}/mcp")
    log_in(ctl, "r")
    with ThreadPoolExecutor() as pool:
        instances = list(pool.map(lambda _: Instance(ctl.broker, "r").open(), range(4)))
    for _ in range(5):
        site.control(access={})
        calls = [(instance, instance.begin("report")) for instance in instances for _ in range(3)]
        assert all("result" in instance.expect(id=id) for instance, id in calls)
    assert (site.control()["refreshes"], site.control()["reuses"]) == (5, 0)
    # A new process must not go back to the tokens that the login began with.
    assert "result" in Instance(ctl.broker, "r").open().call("report")
    assert site.control()["reuses"] == 0


def test_a_process_that_is_stopped_in_a_refresh_stores_its_outcome(ctl, site):
    ctl("server", "add", "r", "--url", f"{site.origin}/mcp")
    log_in(ctl, "r")
    instance = Instance(ctl.broker, "r").open()
    site.control(access={}, held=True)
    id = instance.begin("report")
    wait_for(lambda: site.control()["refreshes"] == 1)
    [bridge] = [child for child in instance.process.children(recursive=True) if "for-rule" in child.cmdline()]
    bridge.terminate()
    assert "error" in instance.expect(id=id)
    site.control(held=False)
    instance.close()
    ctl("server", "test", "r")
    assert site.control()["reuses"] == 0


def test_a_login_is_made_for_calls_alone_and_can_be_widened(ctl, site):
    ctl("server", "add", "r", "--url", f"{site.origin}/lazy")
    assert "server login r" in ctl.fails("server", "test", "r", "--call", "report")
    log_in(ctl, "r")
    ctl("server", "test", "r", "--call", "report")
    assert "server login r --scope=admin" in ctl.fails("server", "test", "r", "--call", "admin")
    log_in(ctl, "r", "--scope=admin")
    log_in(ctl, "r")
    log_in(ctl, "r", "--scope=read", "--assume-pkce")
    ctl("server", "test", "r", "--call", "admin")
    site.control(metadata=503)
    assert "can't log in" in ctl.fails("server", "login", "r", "--no-open")
    # With 200 the body is the text "OK".
    for status in [404, 200]:
        site.control(metadata=status)
        assert "earlier login stays" in log_in(ctl, "r")
    ctl("server", "test", "r", "--call", "admin")
    ctl("server", "logout", "r")
    assert not files_with("t0ken-", ctl.top)

    ctl("server", "add", "open", "--url", f"{site.origin}/open")
    assert "without a login" in log_in(ctl, "open")


def test_no_credential_follows_a_changed_url_unasked(ctl, site):
    other = ctl.broker.enter_context(Server(lambda _: (404, b"")))
    ctl("server", "add", "r", "--url", f"{site.origin}/mcp", "-H", f"X-Key: {KEY}")
    log_in(ctl, "r")
    ctl("server", "test", "r")
    refused = ctl("server", "update", "r", "--url", f"{other.url}/mcp", check=False)
    assert refused.returncode == 1 and "its login" in refused.stdout and "X_KEY" in refused.stdout

    policy = ctl.home / "policy.toml"
    policy.write_text(policy.read_text().replace(site.origin, other.url))
    ctl.fails("server", "test", "r")
    assert other.seen and not any(request.headers["authorization"] for request in other.seen)


def test_an_aauth_agent_signs_from_its_sandbox(ctl, node_dir):
    broker = ctl.broker
    mockin = TOOLS / "node/node_modules/@hellocoop/mockin/src/server.js"
    person = start_node(broker, node_dir, mockin, env={"PORT": str(broker.reserve_port())})
    resource = start_node(broker, node_dir, node_dir / "connect/resource.js")
    agent = broker.enter_context(Server(lambda request: (200, (broker.top / request.path[1:]).read_bytes())))
    broker.run("connect", "init", "--agent-url", agent.url, "--person-server", person, "--key-file", "key")
    ctl("server", "add", "r", "--url", f"{resource}/auth")
    assert "server login r" in ctl.fails("server", "test", "r")

    assert "private key" in log_in(ctl, "r", "--key-file", "key")
    assert ctl.rules()["r"]["hosts"] == [person.removeprefix("http://")]
    assert "caller" in Instance(ctl.broker, "r").open().call("echo")["result"]

    web.put(f"{person}/mock/aauth", json={"requirement": "interaction", "auto_approve": False})
    waiting = Instance(ctl.broker, "r")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(lambda: waiting.open().call("echo"))
        wait_for(lambda: ctl.status()["needs"] == {"r": "consent"}, 30)
        web.get(wait_for(lambda: re.search(r", open (\S+)", ctl("logs", "r").stdout))[1])
        assert "caller" in answer.result()["result"]
    assert ctl.status()["needs"] == {}


def test_bad_input_is_refused_without_quoting_a_secret(ctl):
    ctl("server", "add", "c", "--", "cat")
    ctl("server", "add", "b", "--url", "https://me:hush@a.example/mcp")
    assert ctl.rules()["b"] == {
        "url": "https://a.example/mcp",
        "headers": {"Authorization": "Basic {AUTHORIZATION}"},
    }
    before = ctl.rules()
    url = ["--url", "https://a.example/mcp"]
    for args, cause in [
        (["add", "a", "--url", "a.example/hush"], "must be whole"),
        (["add", "a", "--url", "ftp://a.example/hush"], "must be whole"),
        (["add", "a", "--url", "http://a.example/hush"], "--allow-http"),
        (["add", "a", *url, "-H", "Bearer hush"], "Name: value"),
        (["add", "a", *url, "-H", "A: hush\r\nB: c"], "line break"),
        (["add", "a", *url, "-H", "A: hush", "-H", "a: hush"], "twice"),
        (["add", "a", *url, "-H", "Host: hush"], "can't be set"),
        (["add", "a", *url, "-H", "A: ${UNSET}"], "${UNSET}"),
        (["add", "a", *url, "--no-network"], "needs the network"),
        (["add", "a", *url, "--", "cat"], "cannot be used with"),
        (["update", "c", "-H", "A: hush"], "sent to a `url`"),
        (["login", "c"], "added with --url"),
        (["login", "b"], "--no-header Authorization"),
        (["logout", "b"], "no login"),
    ]:
        assert cause in ctl.fails("server", *args), args
    assert ctl.rules() == before and "hush" not in ctl.said

    assert "plain http" in ctl("server", "add", "lan", "--url", "http://nas.lan:8000/mcp").stderr
    assert (
        "secret set t TOKEN" in ctl("server", "add", "t", *url, "-H", "Authorization: Bearer {TOKEN}").stderr
    )
    assert "secret set t TOKEN" in ctl.fails("server", "test", "t")


def test_an_https_server_is_reached_through_the_owners_proxy_and_ca(ctl):
    authority = Authority(ctl.folder("ca"))
    scripted = ScriptedServer()
    server = ctl.broker.enter_context(Server(scripted, tls=authority.server("mcp.example")))
    proxy = ctl.broker.enter_context(NamingProxy())
    proxy.ports["mcp.example"] = server.server_port
    ctl.broker.env |= {"HTTPS_PROXY": proxy.url, "BROKER_CA_FILE": str(authority.file)}
    ctl("server", "add", "r", "--url", "https://mcp.example/mcp")
    assert "result" in Instance(ctl.broker, "r").open().call("echo")
    assert server.seen[0].headers["host"] == "mcp.example"


def test_a_rule_changes_between_a_url_and_a_command_and_leaves_nothing_behind(ctl):
    ctl("server", "add", "r", "--url", "https://a.example/mcp", "-H", f"X-Key: {KEY}")
    ctl("server", "update", "r", "--yes", "--", "cat", "--token", "one")
    assert ctl.rules()["r"].keys() == {"command", "args", "path", "placeholders"}
    assert ctl.secrets() == {"r": {"TOKEN": "one"}}
    ctl("server", "update", "r", "--yes", "--url", "https://a.example/mcp")
    assert (ctl.rules(), ctl.secrets()) == ({"r": {"url": "https://a.example/mcp"}}, {})


def test_a_server_that_was_down_is_served_once_it_is_up(ctl, online):
    report = ScriptedServer(
        report=lambda request: (200, result(request, content=[{"type": "text", "text": "1"}]))
    )
    is_up = threading.Event()
    server = ctl.broker.enter_context(
        Server(lambda request: report(request) if is_up.is_set() else (503, b""))
    )
    ctl("server", "add", "r", "--url", f"{server.url}/mcp")
    wait_for(lambda: not call(online, online.token, "r") and server.seen, 60)
    is_up.set()
    wait_for(lambda: call(online, online.token, "r"), 60)
