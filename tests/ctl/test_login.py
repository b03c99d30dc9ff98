"""Logging in to backends that answer oddly."""

import http.server
import json
import threading
import time

import pytest

from harness import wait_for

TOKEN = {
    "access_token": "pl4nted-token",
    "token_type": "bEARER",
    "client_installation_id": "i1",
    "device_id": "d1",
    "scope": "a b",
    "user_id": 7,
}


@pytest.fixture
def backend():
    """Answers with `replies`, a list of (status, body, headers), and keeps the requests in `seen`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.seen.append((f"{self.command} {self.path}", self.headers, json.loads(body or "null")))
            status, reply, headers = server.replies.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST = do_DELETE = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen, server.replies = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def code(page):
    body = {
        "device_code": "c",
        "user_code": "AB\x1b[2J",
        "verification_uri": page,
        "expires_in": 60,
        "interval": 1,
    }
    return 200, body, {}


@pytest.fixture
def browser(ctl):
    """The file that the browser's arguments are written to."""
    program = ctl.top / "browser"
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@" > "$0.draft" && mv "$0.draft" "$0.args"\n')
    program.chmod(0o755)
    ctl.broker.env["BROWSER"] = str(program)
    return ctl.top / "browser.args"


def test_a_login_outlasts_a_busy_backend_and_keeps_the_owners_settings(ctl, backend, browser):
    (ctl.home / "config.toml").write_text(
        '# mine\napi_key = "old"\nbackend_url = "https://old.example"\nclient_installation_id = "old"\n'
        'edison_secret_key = "old"\ndevice_label = "desk" # here\ncolour = "red"\n'
    )
    page = f"{backend.url}/device?a=$(id);b"
    backend.replies = [code(page), (429, {}, {"Retry-After": "1"}), (503, {}, {})]
    backend.replies += [(400, {"error": "slow_down"}, {}), (200, TOKEN, {})]
    began = time.monotonic()
    ctl("login", "--backend", backend.url)
    assert time.monotonic() - began >= 9, "three waits of the interval, and one that is 5 s longer"

    assert wait_for(browser.exists) and browser.read_text() == page + "\n"
    assert "old" not in str([(dict(headers), body) for _, headers, body in backend.seen])
    assert ctl.config() == {
        "backend_url": backend.url,
        "client_access_token": "pl4nted-token",
        "client_installation_id": "i1",
        "authenticated_user_id": "7",
        "scopes": ["a", "b"],
        "device_id": "d1",
        "device_label": "desk",
        "colour": "red",
    }

    backend.replies = [(500, {"error": "no use for pl4nted-token"}, {})]
    assert "has not revoked" in ctl("logout").stderr
    text = (ctl.home / "config.toml").read_text()
    assert "# mine" in text and "# here" in text
    assert "pl4nted" not in text + ctl.said and "\x1b" not in ctl.said


@pytest.mark.parametrize("page", ["file:///etc/passwd", "http://backend.example/device", "-a calculator"])
def test_only_an_https_or_loopback_page_is_opened(ctl, backend, browser, page):
    backend.replies = [code(page)]
    assert "not an https address" in ctl.fails("login", "--backend", backend.url)
    assert not browser.exists()


def test_a_failed_login_leaves_the_old_one(ctl, backend):
    old = f'backend_url = "{backend.url}"\napi_key = "old"\n'
    (ctl.home / "config.toml").write_text(old)
    for replies, cause in [
        ([code(backend.url), (400, {"error": "access_denied"}, {})], "denied"),
        ([(307, {}, {"Location": f"{backend.url}/elsewhere"})], "redirect"),
        ([(200, "<html>", {})], "is the URL right"),
    ]:
        backend.replies = replies
        assert cause in ctl.fails("login", "--no-open")
    assert "plain http" in ctl.fails("login", "--backend", "http://backend.example")
    assert (ctl.home / "config.toml").read_text() == old
    assert len(backend.seen) == 4


def test_an_api_key_uses_its_own_calls_and_lists_only_this_device(ctl, backend):
    def item(name, device="d1", transport="stdio_tunnel"):
        return {
            "name": name,
            "enabled": True,
            "tool_count": 2,
            "transport_type": transport,
            "device_id": device,
        }

    others = [item(f"other{number}", device="d2") for number in range(199)] + [item("web", transport="http")]
    backend.replies = [(200, {"items": []}, {}), (200, {"request_id": 1, "auto_approved": False}, {})]
    backend.replies += [(200, {"items": others}, {}), (200, {"items": [item("a")]}, {}), (204, None, {})]
    ctl("login", "--backend", backend.url, "--api-key", "k", "--device-id", "d1")
    ctl("server", "add", "a", "--command", "cat", "--arg", "-u", "--display-name", "A")
    assert ctl("server", "list").stdout.splitlines()[1:] == ["a     approved  2      cat -u"]
    ctl("server", "remove", "a")

    pages = [f"GET /api/v1/servers?page={page}&per_page=200" for page in [1, 2]]
    calls = [pages[0], "POST /api/v1/mcp-requests", *pages, "DELETE /api/v1/servers/a"]
    assert [(line, headers["authorization"]) for line, headers, _ in backend.seen] == [
        (c, "Bearer k") for c in calls
    ]
    assert backend.seen[1][2] == {
        "name": "a",
        "display_name": "A",
        "command": "cat",
        "args": ["-u"],
        "hostname": "d1",
    }
