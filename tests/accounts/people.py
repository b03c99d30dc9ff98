"""People, their browsers, their devices' logins and their OAuth clients."""

import base64
import hashlib
import html
import itertools
import json
import re
import secrets
import subprocess
from urllib.parse import parse_qsl, urlsplit

import httpx

from harness import program, transcript
from harness.environment import DEBIAN_ROOT
from harness.stack import bearer, web

PASSWORD = "correct horse battery"
CALLBACK = "https://client.example/callback"
numbers = itertools.count(1)


def pkce():
    verifier = secrets.token_urlsafe(32)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    return verifier, {"code_challenge": challenge, "code_challenge_method": "S256"}


def local(link):
    """A link's path and query."""
    return urlsplit(link)._replace(scheme="", netloc="").geturl()


def hidden_fields(page):
    fields = re.findall(r'<input type="hidden" name="([^"]*)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in fields}


def audit(gateway, *args):
    return [json.loads(line) for line in gateway.admin("audit", *args).splitlines()]


def accepts(url, token):
    """Whether an MCP endpoint takes this token."""
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    headers = {**bearer(token), "Accept": "application/json, text/event-stream"}
    return web.post(url, json=ping, headers=headers).status_code != 401


class Visitor:
    """A browser without scripts. With several `urls`, each request goes to the next of them."""

    def __init__(self, *urls, headers=None):
        self.urls, self.headers, self.csrf = itertools.cycle(urls), dict(headers or {}), ""

    def request(self, method, path, headers=None, **options):
        request = httpx.Request(
            method, next(self.urls) + path, headers={**self.headers, **(headers or {})}, **options
        )
        reply = web.send(request)
        transcript.record(f"the visitor's {method} {request.url.path} got", reply.status_code)
        if cookie := reply.headers.get("set-cookie"):
            self.headers["Cookie"] = cookie.split(";")[0]
        self.csrf = hidden_fields(reply).get("csrf", self.csrf)
        return reply

    def get(self, path, **query):
        return self.request("GET", path, params=query or None)

    def post(self, path, /, **form):
        return self.request("POST", path, data={"csrf": self.csrf, **form})

    def submit(self, path, /, **form):
        """Opens a page and sends its form."""
        return self.post(urlsplit(path).path, **{**hidden_fields(self.get(path)), **form})

    def follow(self, link, **form):
        reply = self.submit(local(link), **form)
        assert reply.status_code == 303, reply.text
        self.get("/account")
        return self

    def is_signed_in(self):
        return self.get("/account").status_code == 200

    def server_path(self, name, page="/"):
        return re.search(rf'href="(/servers/\d+)">{name}<', self.get(page).text)[1]


def signed_in(gateway, name):
    return Visitor(gateway.url).follow(gateway.admin("user", "link", name))


def new_user(gateway, *flags):
    """Adds a user with a name of their own. Returns it and their browser."""
    gateway.admin("user", "add", name := f"user{next(numbers)}", *flags)
    return name, signed_in(gateway, name)


class Login:
    """A device's side of its login."""

    def __init__(self, url, **facts):
        self.url, (self.verifier, challenge) = url, pkce()
        request = {"client_id": "stdiod", "platform": "linux", "device_label": "Laptop", **challenge, **facts}
        self.reply = web.post(f"{url}/api/v1/auth/device/code", json=request)
        self.code = self.reply.json().get("user_code")

    def poll(self, **changes):
        proof = {"device_code": self.reply.json()["device_code"], "code_verifier": self.verifier, **changes}
        return web.post(f"{self.url}/api/v1/auth/device/token", json=proof).json()


class OAuthClient:
    def __init__(self, url, **metadata):
        metadata = {"client_name": "Test client", "redirect_uris": [CALLBACK], **metadata}
        self.url, self.registered = url, web.post(f"{url}/oauth/register", json=metadata).json()
        self.id, (self.verifier, self.challenge) = self.registered.get("client_id"), pkce()

    def page(self, **changes):
        query = {"response_type": "code", "client_id": self.id, "redirect_uri": CALLBACK, "state": "a b&c"}
        return f"/oauth/authorize?{httpx.QueryParams({**query, **self.challenge, **changes})}"

    def authorize(self, visitor, choice=None, **changes):
        """Returns the query that the browser brings back."""
        reply = visitor.submit(self.page(**changes), **{"decision": "allow", **(choice or {"reach": "all"})})
        assert reply.headers.get("location", "").startswith(CALLBACK + "?"), reply.text
        return dict(parse_qsl(urlsplit(reply.headers["location"]).query))

    def post(self, endpoint, **form):
        return web.post(f"{self.url}/oauth/{endpoint}", data={"client_id": self.id, **form})

    def redeem(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": CALLBACK, **changes}
        return self.post("token", grant_type="authorization_code", **form).json()

    def refresh(self, token, **changes):
        return self.post("token", grant_type="refresh_token", refresh_token=token, **changes).json()

    def connect(self, visitor, choice=None, **changes):
        return self.redeem(self.authorize(visitor, choice, **changes)["code"])


class Chromium:
    """A real browser. Its methods are the verbs of node/accounts/chromium.js."""

    def __init__(self, broker, node_dir):
        fonts = broker.top / "fonts.conf"
        places = f"<dir>{DEBIAN_ROOT}/usr/share/fonts</dir><cachedir>{broker.top}/fonts</cachedir>"
        fonts.write_text(f"<fontconfig>{places}</fontconfig>")
        self.process = broker.launch(
            ["node", node_dir / "accounts/chromium.js", program("chromium-headless-shell")],
            env={"FONTCONFIG_FILE": str(fonts), "TMPDIR": str(broker.top)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __getattr__(self, verb):
        def do(*arguments):
            print(json.dumps([verb, *arguments], default=str), file=self.process.stdin, flush=True)
            answer = json.loads(self.process.stdout.readline())
            transcript.record(f"the browser did {verb}{arguments}", answer)
            assert "value" in answer, answer["error"]
            return answer["value"]

        return do
