"""A rule for stateful_server.py, and what a test can see of its processes."""

import json
import shutil
from pathlib import Path

from harness import TOOLS, open_folder, wait_for
from harness.client import Legacy, value
from harness.world import PYTHON

SAMPLING = ["ask", "sampling/createMessage", {}]


class Stateful:
    """`keys` go into its rule."""

    def __init__(self, world, *quirks, name="s", ready=True, **keys):
        self.world, self.name = world, name
        self.folder = world.broker.enter_context(open_folder())
        self.folder.chmod(0o777)
        script = shutil.copy(Path(__file__).with_name("stateful_server.py"), world.programs)
        self.command = [PYTHON, "-S", script, self.folder, *quirks]
        self.grants = {"read": [world.programs, TOOLS / "conda"], "write": [self.folder]}
        world.device.add(name, *self.command, **self.grants, **keys)
        if ready:
            world.ready(name)

    def change_rule(self, **keys):
        self.world.device.allow(self.name, *self.command, **self.grants, **keys)

    def client(self, name="test", kind=Legacy, token=None, merged=False, slug=None, **options):
        url = self.world.endpoint(None if merged else slug or self.name)
        return kind(url, token or self.world.token, name=name, **options)

    def share(self, user, *options, verb="share"):
        return self.world.gateway.admin(
            "server", verb, self.name, "--user", "alice", "--with", user, *options
        )

    def starts(self):
        return len((self.folder / "starts").read_text().split())

    def state(self):
        servers = json.loads((self.world.broker.home / "state.json").read_text())["servers"]
        return next((server for server in servers if server["name"] == self.name), {})

    def pids(self):
        return {instance["pid"] for instance in self.state().get("instances", [])}

    def at_rest(self):
        """Waits until it has no process. Returns how many it has had."""
        wait_for(lambda: self.state().get("state") == "idle" and not self.pids())
        return self.starts()


def start(client, *steps, tool="do"):
    return client.start_call(tool, steps=steps or [["about"]])


def do(client, *steps, tool="do"):
    """What the last step returned."""
    return value(start(client, *steps, tool=tool).rest()[-1])


def new_token(world, *options):
    return world.gateway.admin("token", "create", "--user", "alice", *options)


def logs(messages):
    return [it["params"]["data"] for it in messages if it.get("method") == "notifications/message"]
