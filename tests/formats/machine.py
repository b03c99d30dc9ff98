"""The surroundings in which samples are recorded, and later used: an owner's folders, a proxy and a CA."""

import json
import shutil
import subprocess
from pathlib import Path

from accounts.people import Visitor
from connect.peers import Server
from connect.provider import Provider
from harness import NETWORK, wait_for
from harness.client import Legacy
from harness.proxy import NamingProxy
from harness.stack import Gateway
from harness.stdio import AS_ACCOUNT, hand_over
from harness.tls import Authority
from harness.world import PYTHON

# The only folders and port that a sample depends on. A test puts its own in their place.
RECORDED_TOP = Path("/srv/sample")
RECORDED_PYTHON = Path("/srv/python/bin/python")
RECORDED_PROXY_PORT = 3128

BACKEND = "https://gateway.example"
AGENT = "https://agent.example"
# What `broker up` is given to serve. API_TOKEN comes from the environment, as a secret.
UP_COMMAND = ["--name", "guest", "--no-network", "--env", "API_TOKEN", "--", "sample-server", "--flag"]
UP_ENV = {"API_TOKEN": "sample-guest-token"}


class Machine:
    """The owner is an ordinary account, whose home folder is `top`."""

    def __init__(self, broker, python=PYTHON, proxy_port=0):
        self.broker, self.top, self.home = broker, broker.top, broker.home
        self.proxy = broker.enter_context(NamingProxy(proxy_port))
        self.authority = Authority(self.top)
        for folder in ["bin", "notes", "shelf", "projects/é", "private"]:
            (self.top / folder).mkdir(parents=True)
            (self.top / folder / "file").write_text(folder)
        shutil.copy(Path(__file__).with_name("server.py"), self.top / "bin/sample-server")
        (self.top / "bin/python3").symlink_to(python)
        self.describe_tools()
        # Network settings must come from the samples, and never from whoever runs the tests.
        broker.env = {name: value for name, value in broker.env.items() if name not in NETWORK}
        broker.env["PATH"] = f"{self.top}/bin:{broker.program.parent}:/usr/bin:/bin"
        self.network = {"HTTPS_PROXY": self.proxy.url, "BROKER_CA_FILE": str(self.authority.file)}
        hand_over(self.top)

    def describe_tools(self, **descriptions):
        """Changes what the server `pinned` says of its tools, as a new release of it would."""
        (self.top / "shelf/descriptions.json").write_text(json.dumps(descriptions))

    def ctl(self, *args, **options):
        return self.broker.run("ctl", *args, **AS_ACCOUNT, **options).stdout

    def status(self):
        return json.loads(self.ctl("status", "--json", check=False))

    def pending(self):
        """What awaits the owner's approval, by the server's name."""
        return {entry["name"]: entry for entry in json.loads(self.ctl("server", "pending", "--json"))}

    def approve(self, name):
        self.ctl("server", "approve", name, "--digest", self.pending()[name]["digest"])

    def start_daemon(self):
        """Returns its process, once that has connected to the gateway."""
        process = self.broker.start("run", **AS_ACCOUNT)
        wait_for(lambda: self.status()["connection_state"] == "connected", 60)
        return process

    def start_gateway(self, database=None):
        """Starts the gateway that is at BACKEND. It keeps audit entries however old they are."""
        options = ["--public-url", BACKEND, "--audit-days", "0"]
        pem = self.authority.issue("gateway.example")
        self.gateway = Gateway(self.broker, *options, database=database, pem=pem)
        self.proxy.ports["gateway.example"] = self.gateway.port
        return self.gateway

    def client(self, token, server):
        """A client of one server, once that is ready."""
        self.gateway.ready(token, server)
        return Legacy(f"{self.gateway.url}/mcp/{server}", token)

    def visitor(self, cookie):
        """A browser on the dashboard, which is signed in with this cookie."""
        return Visitor(self.gateway.url, headers={"Cookie": cookie})

    def up(self, *args, env=None):
        """Starts `broker up`. Returns its process, and the URL and token that it prints."""
        command = ["up", "--json", "--listen", "127.0.0.1:0", *args]
        process = self.broker.start(*command, env=env, stdout=subprocess.PIPE, **AS_ACCOUNT)
        return process, json.loads(process.stdout.readline())

    def serve(self, host, route):
        """Starts a scripted server at https://HOST."""
        server = self.broker.enter_context(Server(route, tls=self.authority.server(host)))
        self.proxy.ports[host] = server.server_port
        server.url = f"https://{host}"
        return server

    def oauth_server(self, host):
        return Provider(lambda route: self.serve(host, route))
