"""A running gateway, with devices enrolled in it."""

import httpx

from harness import free_port, wait_for


class Gateway:
    """`broker gateway serve` on loopback. `options` go to `serve`; replicas share a `database`."""

    def __init__(self, broker, *options, database=None):
        self.broker, self.options = broker, options
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.data = broker.top / "gateway"
        self.storage = ["--data", self.data, *(["--database", database] if database else [])]
        self.log = broker.top / f"gateway-{self.port}.log"
        self.start()

    def start(self):
        with self.log.open("a") as log:
            serve = ["serve", "--listen", f"127.0.0.1:{self.port}", *self.options]
            self.process = self.broker.start("gateway", *self.storage, *serve, stdout=log, stderr=log)
        wait_for(self._answers, 60)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return httpx.get(f"{self.url}/api/v1/status", trust_env=False)
        except httpx.TransportError:
            return None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def admin(self, *args, **options):
        """Runs `broker gateway ARGS` on this gateway's state, and returns what it prints."""
        return self.broker.run("gateway", *self.storage, *args, **options).stdout.strip()

    def add_user(self, name):
        """Returns a client token for the new user."""
        self.admin("user", "add", name)
        return self.admin("token", "create", "--user", name)

    def device_key(self, user, device):
        return self.admin("token", "create", "--user", user, "--device", device)
