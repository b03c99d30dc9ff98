"""A gateway as a browser reaches it, and the people who use it."""

import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from accounts.people import OAuthClient, local
from faults.wire import Wire
from harness import TOOLS, Broker, wait_for
from harness.background_server import BackgroundServer
from harness.cluster import Nats, Nginx, Postgres, is_ready
from harness.stack import Gateway
from harness.tls import Authority
from harness.world import PYTHON, World

numbers = itertools.count(1)


class Site:
    """`url` is where browsers, clients and devices go. `kind` says what is behind it:

    - `plain`: one gateway on SQLite;
    - `slow`: the same, with 300 ms for each round trip;
    - `replicas`: https, and nginx sending each request to another of two replicas on PostgreSQL.
    """

    def __init__(self, broker, kind):
        self.broker, self.postgres, self.env = broker, None, {}
        if kind == "replicas":
            self._start_replicas()
        else:
            self.gateway = Gateway(broker)
            self.url = Wire(self.gateway.port, delay=0.15).url if kind == "slow" else self.gateway.url
        self.admin = self.gateway.admin

    def _start_replicas(self):
        broker = self.broker
        authority, self.postgres, nats = Authority(broker.top), Postgres(broker), Nats(broker)
        places = [SimpleNamespace(port=broker.reserve_port()) for _ in range(2)]
        # docs/nginx.conf lists three replicas.
        self.url = Nginx(broker, [*places, places[1]], authority).url
        self.env = {"BROKER_CA_FILE": str(authority.file)}
        options = ["--nats", nats.url, "--behind-proxy", "--public-url", self.url]
        replicas = [Gateway(broker, *options, database=self.postgres.url, port=it.port) for it in places]
        wait_for(lambda: all(map(is_ready, replicas)), 60)
        self.gateway = replicas[0]

    def sql(self, statement):
        """Returns the rows as text."""
        if self.postgres:
            return self.postgres.sql(statement)
        with closing(sqlite3.connect(self.gateway.data / "gateway.db", timeout=60)) as database, database:
            return "\n".join("|".join(map(str, row)) for row in database.execute(statement))

    def list(self, what, user):
        return json.loads(self.admin(what, "list", "--json", "--user", user))

    def add_user(self, *flags):
        self.admin("user", "add", name := f"user{next(numbers)}", *flags)
        return name

    def sign_in(self, page, name):
        page.forgetCookies()
        page.open(self.url + local(self.admin("user", "link", name)))
        page.press("Only sign in")


class Owner(World):
    """A user with a running device, whose `broker ctl` is logged in."""

    def __init__(self, stack, site, *flags):
        broker = stack.enter_context(Broker(site.broker.program.parent))
        broker.env |= site.env
        self.site, self.name = site, site.add_user(*flags)
        token = site.admin("token", "create", "--user", self.name)
        super().__init__(broker, site.gateway, site.url, self.name, token=token)
        self.script = shutil.copy(Path(__file__).with_name("server.py"), self.programs)
        self.grants = ["--read", self.programs, "--read", TOOLS / "conda"]

    def approve(self, *names):
        for name in names:
            self.site.admin("server", "approve", name, "--user", self.name)

    def serve(self, *names, **keys):
        """Starts server.py under each name. `keys` go into its rule."""
        for name in names:
            self.device.add(name, PYTHON, self.script, read=[self.programs, TOOLS / "conda"], **keys)
        self.approve(*names)
        return self.ready(*names)

    def ctl(self, *args):
        return self.broker.run("ctl", *args).stdout

    def log_in(self):
        login = ["--backend", self.url, "--api-key", "-", "--device-id", "laptop"]
        self.broker.run("ctl", "login", *login, input=self.device.key + "\n")

    def open(self, page, server):
        page.open(self.url)
        page.press(server)


class Callback(BackgroundServer):
    """Where a client's browser comes back to. `visits` has the query of each time that it did."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), CallbackHandler)
        self.url, self.visits = f"http://127.0.0.1:{self.server_port}/callback", []
        self.start()


class CallbackHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if query := dict(parse_qsl(urlsplit(self.path).query)):
            self.server.visits.append(query)
        self.send_response_only(200)
        self.send_header("content-type", "text/plain")
        self.end_headers()
        self.wfile.write(b"Back at the client")


class App(OAuthClient):
    """An OAuth client that a real browser comes back to."""

    def __init__(self, url, callback, name="Notebook"):
        super().__init__(url, client_name=name, redirect_uris=[callback.url])
        self.callback = callback

    def ask(self, page, **changes):
        return page.open(self.url + self.page(redirect_uri=self.callback.url, **changes))

    def token(self):
        return self.redeem(self.callback.visits[-1]["code"], redirect_uri=self.callback.url)["access_token"]
