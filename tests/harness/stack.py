"""A running gateway, with devices enrolled in it.

gateway = Gateway(broker, "--auto-approve")
token = gateway.add_user("alice")
device = Device(broker, gateway, "alice")
device.add("files", "node", script, read=[folder])
gateway.ready(token, "files")
"""

import contextlib
import json
import sqlite3

import httpx

from harness import wait_for

web = httpx.Client(
    trust_env=False, timeout=60, verify=False, limits=httpx.Limits(max_keepalive_connections=0)
)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str)


class Gateway:
    """`broker gateway serve` on loopback. `options` go to `serve`; replicas share a `database`.

    With `pem`, a file of a certificate and its key, it serves https. `descriptors` is its `ulimit -n`.
    A `public_url` must lead straight to its `port`.
    """

    def __init__(
        self,
        broker,
        *options,
        database=None,
        pem=None,
        wait=True,
        descriptors=None,
        port=None,
        public_url=None,
    ):
        self.broker = broker
        self.descriptors = descriptors
        self.options = [*options, *(["--tls-cert", pem, "--tls-key", pem] if pem else [])]
        self.port = port or broker.reserve_port()
        self.url = f"{'https' if pem else 'http'}://127.0.0.1:{self.port}"
        if public_url:
            self.url = public_url
            self.options += ["--public-url", public_url]
        self.data = broker.top / "gateway"
        self.storage = ["--data", self.data, *(["--database", database] if database else [])]
        self.log = broker.top / f"gateway-{self.port}.log"
        self.start(wait)

    def start(self, wait=True):
        serve = ["serve", "--listen", f"127.0.0.1:{self.port}", *self.options]
        command = [self.broker.program, "gateway", *self.storage, *serve]
        if self.descriptors:
            command = ["sh", "-c", f'ulimit -n {self.descriptors} && exec "$@"', "sh", *command]
        self.process = self.broker.launch(command, log=self.log)
        if wait:
            wait_for(self.answers, 60)

    def answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return web.get(f"{self.url}/api/v1/status")
        except httpx.TransportError:
            return None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def admin(self, *args, **options):
        """Runs `broker gateway ARGS` on this gateway's state, and returns what it prints."""
        return self.broker.run("gateway", *self.storage, *args, **options).stdout.strip()

    def stored(self, query):
        """The rows that a query finds in its SQLite database, as text."""
        with contextlib.closing(sqlite3.connect(self.data / "gateway.db")) as database:
            return str(database.execute(query).fetchall())

    def add_user(self, name):
        """Returns a client token for the new user."""
        self.admin("user", "add", name)
        return self.admin("token", "create", "--user", name)

    def device_key(self, user, device):
        return self.admin("token", "create", "--user", user, "--device", device)

    def request_server(self, key, name, command, *args):
        """Asks for a server as the device with this key does."""
        body = {"name": name, "command": str(command), "args": list(map(str, args))}
        web.post(f"{self.url}/api/v1/mcp-requests", json=body, headers=bearer(key)).raise_for_status()

    def servers(self, token):
        """Each server's state, error and number of tools, by name."""
        reply = web.get(f"{self.url}/api/v1/status", headers=bearer(token))
        return {server["name"]: server for server in reply.json()["servers"]} if reply.is_success else {}

    def reaches(self, token, name, state):
        """Waits for a server to be in this state, and returns its status."""
        return wait_for(lambda: (now := self.servers(token).get(name, {})).get("state") == state and now, 60)

    def ready(self, token, *names):
        for name in names:
            self.reaches(token, name, "ready")


class Device:
    """`broker run` in `broker`'s home, enrolled in `gateway`, which it dials at `url` if that is given."""

    def __init__(self, broker, gateway, user, name="laptop", url=None):
        self.broker, self.gateway, self.name, self.url = broker, gateway, name, url or gateway.url
        self.key = gateway.device_key(user, name)
        self.log = broker.top / "daemon.log"
        self.rules = {}
        self.start()

    def start(self):
        command = ["run", "--backend", self.url, "--device-id", self.name]
        self.process = self.broker.start(*command, env={"BROKER_API_KEY": self.key}, log=self.log)

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def allow(self, name, command, *args, **settings):
        """Writes a rule. `settings` are its other keys, with strings, flags, lists or tables as values."""
        rule = {"command": command, "args": list(map(str, args)), **settings}
        lines = "".join(f"{key} = {toml(value)}\n" for key, value in rule.items())
        self.rules[name] = f"[servers.{name}]\n{lines}"
        draft = self.broker.home / "policy.draft"
        draft.write_text("\n".join(self.rules.values()))
        draft.chmod(0o644)
        draft.replace(self.broker.home / "policy.toml")

    def add(self, name, command, *args, **settings):
        """Allows a server and asks the gateway for it, which needs `--auto-approve` to start it unasked."""
        self.allow(name, command, *args, **settings)
        self.gateway.request_server(self.key, name, command, *args)
