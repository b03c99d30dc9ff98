"""npm's oidc-provider on loopback, and a gateway whose users sign in with it.

port = broker.reserve_port()
provider = Provider(broker, f"http://127.0.0.1:{port}")
provider.set("alice", groups=["admins"])
gateway = Gateway(broker, *provider.options, port=port)
alice = provider.signed_in(gateway.url, "alice")

In Chromium, press `provider.button`, fill "Account", and press "Continue".
"""

import json
from urllib.parse import urljoin

import httpx

from accounts.people import Visitor, local
from harness import REPO, wait_for
from harness.cluster import listening
from harness.environment import installed

CLIENT_ID, CLIENT_SECRET = "broker", "a secret with & and %"
RULES = ["--oidc-allow", "groups=staff", "--oidc-admin", "groups=admins"]


def client_options(issuer, secret=CLIENT_SECRET):
    return ["--oidc-issuer", issuer, "--oidc-client-id", CLIENT_ID, "--oidc-client-secret", secret]


class Provider:
    """`origins` are those of the gateways. `options` let the groups `staff` and `admins` in."""

    button = "Sign in with 127.0.0.1"

    def __init__(self, broker, *origins):
        port = broker.reserve_port()
        self.issuer = f"http://127.0.0.1:{port}"
        self.options = [*client_options(self.issuer), *RULES]
        self.callbacks = [f"{origin}/login/oidc/callback" for origin in origins]
        self.accounts = {}
        self.file, self.log = broker.top / f"provider-{port}.json", broker.top / f"provider-{port}.log"
        self._write()
        package = installed("install_on_demand harness/oidc-provider") / "node_modules/oidc-provider"
        script = REPO / "tests/harness/oidc-provider/serve.mjs"
        self.process = broker.launch(["node", script, package / "lib/index.js", self.file], log=self.log)

        def started():
            assert self.process.poll() is None, self.log.read_text()
            return listening(port)

        wait_for(started, 60)

    def _write(self):
        client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "redirect_uris": self.callbacks}
        draft = self.file.with_suffix(".draft")
        draft.write_text(json.dumps({"issuer": self.issuer, "client": client, "accounts": self.accounts}))
        draft.replace(self.file)

    def set(self, subject, **claims):
        """Adds or replaces an account. By default it is in `staff`, and named as its subject."""
        self.accounts[subject] = {"preferred_username": subject, "groups": ["staff"], **claims}
        self._write()

    def disable(self, subject):
        del self.accounts[subject]
        self._write()

    def refreshes(self):
        return self.log.read_text().count("granted refresh_token")

    def visit(self, visitor, url, subject):
        """Follows a URL of the provider's as `subject`, and returns the gateway's last answer."""
        with httpx.Client(trust_env=False, timeout=60) as browser:
            while True:
                if url.startswith(self.issuer):
                    reply = browser.get(url)
                    if reply.status_code == 200:
                        reply = browser.post(url, data={"account": subject})
                    assert reply.is_redirect, reply.text
                    url = urljoin(url, reply.headers["location"])
                else:
                    reply = visitor.get(local(url))
                    url = reply.headers.get("location", "")
                    if not url.startswith(self.issuer):
                        return reply

    def sign_in(self, visitor, subject, **query):
        started = visitor.get("/login/oidc", **query)
        assert started.is_redirect, started.text
        return self.visit(visitor, started.headers["location"], subject)

    def signed_in(self, url, subject):
        visitor = Visitor(url)
        reply = self.sign_in(visitor, subject)
        assert visitor.is_signed_in(), reply.text
        return visitor
