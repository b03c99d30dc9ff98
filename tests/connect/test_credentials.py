"""Static tokens, where they may go, and the way through a company's proxy and CA."""

import socket

import pytest

from connect.peers import GREETING, Legacy
from harness import program, wait_for
from harness.cluster import listening
from harness.tls import Authority


def guarded(accepted):
    mcp = Legacy()
    return lambda request: mcp(request) if request.headers["authorization"] in accepted else (401, b"")


def test_headers_go_with_every_request_and_take_variables(connect, serve):
    server = serve(guarded(["Bearer s3cret"]))
    headers = ["--header", "Authorization: Bearer ${TOKEN}", "--header", "X-Team:a"]
    bridge = connect(server.url, *headers, env={"TOKEN": "s3cret"}).open()
    wait_for(lambda: server.requests(verb="GET"))
    assert bridge.close() == 0
    assert {(r.verb, r.headers["x-team"]) for r in server.seen} == {
        ("POST", "a"),
        ("GET", "a"),
        ("DELETE", "a"),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_is_read_again_when_its_token_is_refused(broker, connect, serve, tabs, encoding):
    token, accepted = broker.top / "token", ["Bearer first"]
    token.write_text("first\r\n", encoding)
    bridge = connect(serve(guarded(accepted)).url + "/mcp?key=hidden", "--token-file", "~/token").open()
    accepted[0] = "Bearer second"
    refusal = bridge.call("echo")["error"]["message"]
    assert "401" in refusal and "first" not in refusal and "hidden" not in refusal
    token.write_text("second", encoding)
    assert "result" in bridge.call("echo")
    assert tabs() == []


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_nothing_follows_a_redirect_to_another_origin(connect, serve, status):
    other = serve(Legacy())
    server = serve(lambda _: (status, b"", {"location": other.url}))
    assert f"points to {other.url}" in connect(server.url, "--header", "X-Key: s3cret").failure()
    assert other.seen == []


def test_nothing_is_posted_to_an_endpoint_on_another_origin(connect, serve):
    other = serve(Legacy())
    server = serve(
        lambda r: iter([f"event: endpoint\ndata: {other.url}\n\n"]) if r.verb == "GET" else (405, b"")
    )
    assert f"points to {other.url}" in connect(server.url, "--header", "X-Key: s3cret").failure()
    assert other.seen == []


def test_a_redirect_within_the_origin_is_followed(connect, serve):
    mcp = Legacy()
    server = serve(
        lambda request: mcp(request) if request.path == "/mcp/" else (307, b"", {"location": "/mcp/"})
    )
    assert "result" in connect(server.url + "/mcp").open().call("echo")


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["http://mcp.invalid/s3cret"], "use https"),
        (["ws://localhost/s3cret"], "use https"),
        (["mcp.invalid/s3cret"], "https://example.com/mcp"),
        (["https://me:s3cret@mcp.invalid/"], "--header"),
        (["https://mcp.invalid/", "--header", "Bearer s3cret"], "'Name: value'"),
        (["https://mcp.invalid/", "--header", "A: s3cret${UNSET}"], "${UNSET}, which is not set"),
        (["https://mcp.invalid/", "--token-file", "absent"], "absent is missing or empty"),
    ],
)
def test_bad_arguments_are_refused_at_once_without_quoting_secrets(broker, args, advice):
    done = broker.run("connect", *args, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert advice in done.stderr and "s3cret" not in done.stderr


def test_https_to_a_plain_port_gets_advice(connect):
    with socket.create_server(("127.0.0.1", 0)) as plain:
        bridge = connect(f"https://127.0.0.1:{plain.getsockname()[1]}/mcp", env={"NO_PROXY": "127.0.0.1"})
        bridge.send(id=1, method="initialize", params=GREETING)
        with plain.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "doesn't speak TLS" in bridge.expect(id=1)["error"]["message"]


def test_the_daemons_proxy_and_ca_settings_are_used(broker, connect, serve):
    broker.env = {name: value for name, value in broker.env.items() if not name.upper().endswith("_PROXY")}
    authority = Authority(broker.top)
    server = serve(Legacy(), tls=authority.server())
    assert "BROKER_CA_FILE" in connect(server.url).failure()

    port, config, log = broker.reserve_port(), broker.top / "proxy.conf", broker.top / "proxy.log"
    config.write_text(f'Listen 127.0.0.1\nPort {port}\nBasicAuth me s3cret\nLogFile "{log}"\n')
    broker.launch([program("tinyproxy"), "-d", "-c", config])
    wait_for(lambda: listening(port))
    settings = f'BROKER_CA_FILE = "{authority.file}"\nHTTPS_PROXY = "http://me:s3cret@127.0.0.1:{port}"\n'
    (broker.home / "network.toml").write_text(settings)
    assert "result" in connect(server.url).open().call("echo")
    assert f"CONNECT 127.0.0.1:{server.server_port}" in log.read_text()
    refusal = connect(server.url, env={"HTTPS_PROXY": f"http://me:wrong@127.0.0.1:{port}"}).failure()
    assert "can't reach" in refusal and "wrong" not in refusal
