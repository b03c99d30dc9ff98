"""Each guide in docs/guides works as it is written, and prints what it shows."""

import json
from pathlib import Path

import pytest

from accounts.people import PASSWORD, accepts
from dashboard.sites import App, Callback
from harness import REPO, Broker, wait_for
from harness.acme import Pebble
from harness.client import Legacy
from project.newcomer import Guide, Machine, matches

NOTE = "Renew the certificate\n"


class Setting:
    """All that differs from what a reader has, but for systemctl (see `Machine`).

    The gateway is on loopback, with pebble for Let's Encrypt. npx downloads nothing, and it is the test
    that opens a link.
    """

    def __init__(self, broker, node_dir):
        self.broker, self.npx, self.machines = broker, node_dir / "guides/npx.js", {}
        self.port, self.pebble = broker.reserve_port(), None
        self.url = f"https://localhost:{self.port}"

    def substitute(self, machine, text):
        [name] = [name for name, known in self.machines.items() if known is machine]
        address = f"127.0.0.1:{self.port}"
        substitutes = {
            "/home/me": str(machine.account_home),
            "install --local": f"install --local --listen {address}",
            "127.0.0.1:7878": address,
            "0.0.0.0:443": address,
            "https://mcp.example.com": self.url,
            "mcp.example.com": "localhost",
            "login --backend": f"login --device-label {name} --backend",
        }
        if self.pebble:
            substitutes["--acme"] = " ".join(self.pebble.options)
        for written, real in substitutes.items():
            text = text.replace(written, real)
        return text

    def add_authority(self):
        self.pebble = Pebble(self.broker, self.port)

    def add_machine(self, name=""):
        machine = Machine(self.broker.enter_context(Broker(self.broker.program.parent)))
        (machine.top / "fake/npx").symlink_to(self.npx)
        machine.broker.env["BROWSER"] = "true"
        if name == "gateway":
            machine.broker.env["BROKER_CA_FILE"] = str(self.pebble.trust)
        elif self.pebble:
            machine.write(".config/broker/network.toml", f'BROKER_CA_FILE = "{self.pebble.trust}"')
        machine.write("notes/todo.md", NOTE)
        self.machines[name] = machine
        return machine

    def guide(self, name):
        return Guide(name, self.machines, self.substitute)


@pytest.fixture
def setting(broker, node_dir):
    return Setting(broker, node_dir)


def text(response):
    return response["result"]["content"][0]["text"]


def create_account(guide, page, link, name):
    page.fresh({"ignoreHTTPSErrors": True})
    page.open(link)
    page.fill(guide.control("Name"), name)
    page.fill(guide.control("Password"), PASSWORD)
    page.press(guide.control("Create account"))


def connect_device(guide, page):
    login = guide.start("broker ctl login")
    page.open(login.link())
    page.press(guide.control("Confirm"))
    login.finish()
    guide.run("broker ctl install")


def connect_client(setting, guide, page, *choices):
    """Returns the token of an OAuth client that knew only the gateway's address."""
    app = App(setting.url, setting.broker.enter_context(Callback()), "Hosted client")
    app.ask(page)
    for choice in choices:
        page.check(guide.control(choice))
    page.press(guide.control("Allow"))
    return app.token()


def test_each_guide_has_a_test():
    pages = {page.name for page in REPO.glob("docs/guides/*.md")}
    assert pages == {"local.md", "hosted.md", "team.md", "lock-down.md"}


def test_output_that_differs_from_a_guides_is_noticed():
    shown = "Added notes:\n  ...\n  writes   ..., its home\n"
    assert matches(shown, "Added notes:\r\n runs a\r\n writes /notes, its home\r\n")
    assert not matches(shown, "Added notes:\n writes its home\n")
    assert not matches(shown, "Added notes:\n writes /notes, its home\nnote: something new\n")
    assert not matches("", "an error\n")


def test_your_servers_in_your_clients(setting):
    machine = setting.add_machine()
    notes = machine.account_home / "notes"
    server = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", str(notes)]}
    settings = [
        machine.write(".claude.json", {"mcpServers": {"notes": server}}),
        machine.write(".cursor/mcp.json", {"mcpServers": {}}),
    ]
    before = [file.read_text() for file in settings]

    def client(file):
        [(name, entry)] = json.loads(file.read_text())["mcpServers"].items()
        assert name == "broker"
        return Legacy(entry["url"], entry["headers"]["Authorization"].removeprefix("Bearer "))

    with setting.guide("local.md") as guide:
        guide.run("broker ctl install --local")
        wait_for(lambda: machine.status()["connection_state"] == "connected", 60)
        guide.run("broker ctl import")
        guide.run("broker ctl client add")
        claude, cursor = map(client, settings)
        for each in [claude, cursor]:
            assert text(each.call("notes_read_text_file", path=str(notes / "todo.md"))) == NOTE

        guide.run("broker ctl server add")
        guide.run_until_as_shown("broker ctl server list")
        wait_for(lambda: "demo_echo" in cursor.names(), 60)

        guide.run("broker ctl client remove")
        guide.run("broker ctl uninstall")
        assert [file.read_text() for file in settings] == before and not machine.services


def test_your_laptop_from_a_hosted_client_and_then_a_team(setting, chromium):
    setting.add_authority()
    _, laptop, desktop = map(setting.add_machine, ["gateway", "laptop", "desktop"])
    page, endpoint = chromium, f"{setting.url}/mcp"
    todo = str(laptop.account_home / "notes/todo.md")

    with setting.guide("hosted.md") as guide:
        gateway = guide.start("broker gateway serve")
        link = gateway.link()
        assert gateway.is_as_shown(), str(gateway)
        create_account(guide, page, link, "admin")
        connect_device(guide, page)

        guide.run("broker ctl server add")
        page.open(setting.url)
        page.press(guide.control("Approve"))
        guide.run_until_as_shown("broker ctl status")

        admin = Legacy(endpoint, connect_client(setting, guide, page))
        wait_for(lambda: "notes_read_text_file" in admin.names(), 60)
        assert text(admin.call("notes_read_text_file", path=todo)) == NOTE
        assert admin.call("notes_write_file", path=todo, content="changed")["result"]["isError"]
        assert Path(todo).read_text() == NOTE

    with setting.guide("team.md") as guide:
        create_account(guide, page, guide.run("broker gateway user invite").link(), "member")

        guide.run("broker ctl server grant")
        guide.run("broker gateway server share")
        token = connect_client(setting, guide, page, "All my servers, and those I add later")
        member = Legacy(endpoint, token)
        wait_for(lambda: member.names() == ["admin--notes_read_text_file"], 60)
        assert text(member.call("admin--notes_read_text_file", path=todo)) == NOTE

        guide.run("broker gateway catalog add")
        plan = desktop.write("projects/plan.md", "A plan")
        connect_device(guide, page)
        guide.run("broker ctl catalog add")
        wait_for(lambda: "projects_read_text_file" in member.names(), 60)
        assert text(member.call("projects_read_text_file", path=str(plan))) == "A plan"
        assert "error" in admin.call("projects_read_text_file", path=str(plan))

        guide.run_until_as_shown("broker gateway audit")

        guide.run("broker gateway user remove")
        wait_for(lambda: not accepts(endpoint, token))
        desktop.connection_becomes("needs_reauth")


def test_locking_a_server_down(setting):
    machine = setting.add_machine()
    with setting.guide("lock-down.md") as guide:
        guide.run("broker ctl server add")
        guide.run("broker ctl server grant")
        guide.run("broker ctl server test notes --call write_file", status=1)
        assert not (machine.account_home / "notes/new.md").exists()

        with (machine.home / "policy.toml").open("a") as policy:
            policy.write(guide.toml())
        guide.run("broker ctl server test")
        guide.run("broker ctl server test notes --call read_text_file")
