"""One user with one device, whose servers are puppets."""

import shutil
from pathlib import Path

from harness import TOOLS, open_folder
from harness.stack import Device

PYTHON = TOOLS / "conda/bin/python"


class World:
    """Clients and the device connect at `url`, which is the gateway's unless something is in front."""

    def __init__(self, broker, gateway, url=None, user="alice", device="laptop", token=None):
        self.broker, self.gateway, self.url = broker, gateway, url or gateway.url
        # Each hears of a new server in its own time.
        self.replicas = [gateway]
        self.token = token or gateway.add_user(user)
        self.device = Device(broker, gateway, user, device, self.url)
        self.programs = broker.enter_context(open_folder())

    def python(self, name, script, *args, **keys):
        script = shutil.copy(script, self.programs)
        self.device.add(name, PYTHON, script, *args, read=[self.programs, TOOLS / "conda"], **keys)

    def puppet(self, name, *args, **keys):
        """`keys` go into its rule."""
        self.python(name, Path(__file__).with_name("puppet.py"), *args, **keys)

    def node(self, name, script, *args):
        self.device.add(name, "node", script, *args, read=[TOOLS / "node"])

    def ready(self, *names):
        for replica in self.replicas:
            replica.ready(self.token, *names)
        return self

    def endpoint(self, server=None):
        return f"{self.url}/mcp" + (f"/{server}" if server else "")

    def client(self, kind, server=None, **options):
        return kind(self.endpoint(server), self.token, **options)
