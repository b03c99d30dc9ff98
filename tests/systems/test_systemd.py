"""The three installs under a real systemd: from the last release, through an upgrade and a reboot."""

import json

import pytest

from systems import builds
from systems.guest import EVERYTHING, PATIENCE, X86, Guest

pytestmark = [pytest.mark.long, pytest.mark.timeout(2 * PATIENCE)]

# Where `cargo install` puts it.
BROKER = "/home/owner/.cargo/bin/broker"
URL = "http://127.0.0.1:8080"
# The usual folder is for the gateway of `install --local`.
GATEWAY = "gateway --data /home/owner/team"
GATEWAY_UNIT = f"""
[Service]
User=owner
ExecStart={BROKER} {GATEWAY} serve --listen 127.0.0.1:8080 --auto-approve
[Install]
WantedBy=multi-user.target
"""
# The account that types the commands, and the options of its install.
INSTALLS = {"own": ("owner", ""), "hardened": (None, "--hardened")}


class Laptop:
    def __init__(self, guest):
        self.guest = guest

    def broker(self, arguments, user="owner"):
        return self.guest.run(f"{BROKER} {arguments}", user)

    def put_in_place(self, build):
        self.guest.run(f"install -D -t ~/.cargo/bin /opt/{build}/*", "owner")

    def start_gateway(self):
        self.broker(f"{GATEWAY} user add owner")
        self.token = self.broker(f"{GATEWAY} token create --user owner 2>/dev/null")
        self.guest.run(f"echo '{GATEWAY_UNIT}' >/etc/systemd/system/gateway.service")
        self.guest.run("systemctl enable --now gateway")
        self.guest.until(f"curl --silent {URL}")

    def install(self, name):
        user, options = INSTALLS[name]
        self.broker(f"ctl install {options}", user)

    def enrol(self, name):
        user, _ = INSTALLS[name]
        key = self.broker(f"{GATEWAY} token create --user owner --device {name} 2>/dev/null")
        self.broker(f"ctl login --backend {URL} --api-key {key} --device-id {name}", user)
        self.broker(f"ctl server add {name} --yes -- node {EVERYTHING} stdio", user)

    def serves(self, name):
        status = f"curl --silent --header 'Authorization: Bearer {self.token}' {URL}/api/v1/status"
        is_ready = f"s => s.name == '{name}' && s.state == 'ready'"
        self.guest.until(
            f'{status} | node -e "assert(JSON.parse(fs.readFileSync(0)).servers.some({is_ready}))"'
        )
        self.guest.echo(f"{URL}/mcp", self.token, f"{name}_echo")

    def serves_locally(self):
        entry = json.loads(self.guest.run("cat .cursor/mcp.json", "owner"))["mcpServers"]["broker"]
        self.guest.until(f"{BROKER} ctl status", "owner")
        self.guest.until(f"curl --silent {entry['url']}")
        self.guest.echo(entry["url"], entry["headers"]["Authorization"].split()[1], "own_echo")

    def programs_in_use(self):
        """The checksum of the file that each of broker's processes runs."""
        each = "for pid in $(pgrep ^broker); do cksum </proc/$pid/exe || true; done"
        return set(self.guest.run(each + " 2>/dev/null").splitlines())


def test_installs_survive_an_upgrade_and_a_reboot_and_leave_nothing_behind(broker, binaries):
    guest = Guest(broker, X86, released=builds.released(), programs=binaries)
    laptop = Laptop(guest)
    guest.run("loginctl enable-linger owner")
    laptop.put_in_place("released")
    laptop.start_gateway()
    for name in INSTALLS:
        laptop.install(name)
        laptop.enrol(name)
        laptop.serves(name)

    laptop.put_in_place("programs")
    guest.run("systemctl restart gateway")
    for name in INSTALLS:
        laptop.install(name)
        laptop.serves(name)
    laptop.broker("ctl install --local")
    laptop.broker("ctl client add cursor --yes")
    laptop.serves_locally()
    assert laptop.programs_in_use() == set(
        guest.run('for it in /opt/programs/*; do cksum <"$it"; done').splitlines()
    )

    guest.reboot()
    for name, (user, _) in INSTALLS.items():
        laptop.serves(name)
        guest.until(f"{BROKER} ctl doctor", user)
    laptop.serves_locally()
    accounts = guest.run("ps -C broker-tunneld -o user:20=").split()
    assert sorted(accounts) == ["broker-tunneld", "owner"]

    for user, _ in INSTALLS.values():
        laptop.broker("ctl uninstall --purge", user)
    guest.run("systemctl stop gateway")
    assert laptop.programs_in_use() == set()
    folders = "/etc/systemd /home/owner/.config/systemd /usr/local /var/lib"
    assert guest.run(f"find {folders} -name 'broker*'") == ""
