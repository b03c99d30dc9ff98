"""A real Secret Service, for the keys of AAuth agents."""

import subprocess

from harness import TOOLS, program, wait_for


def start_keychain(broker, node_dir):
    """Starts GNOME Keyring on a bus of its own, with its files in `broker`'s HOME.

    Returns a function that makes one call on an entry with the reference's keychain library.
    """
    bus, config = broker.top / "bus", broker.top / "bus.conf"
    rules = "".join(f'<allow {what}="*"/>' for what in ["send_destination", "receive_sender", "own"])
    policy = f'<policy context="default">{rules}</policy>'
    config.write_text(f"<busconfig><listen>unix:path={bus}</listen>{policy}</busconfig>")
    broker.env |= {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={bus}", "XDG_RUNTIME_DIR": str(broker.top)}
    broker.launch([program("dbus-daemon"), "--nofork", f"--config-file={config}"])
    wait_for(bus.exists)
    daemon = [program("gnome-keyring-daemon"), "--foreground", "--unlock", "--components=secrets"]
    with broker.launch(daemon, stdin=subprocess.PIPE).stdin as password:
        password.write(b"password")

    def entry(account, call):
        store = "{linux: {store: 'secret-service'}}"
        script = f"console.log(new (require('@napi-rs/keyring').Entry)('aauth', '{account}', {store}).{call})"
        node = broker.launch(
            [TOOLS / "conda/bin/node", "-e", script], cwd=node_dir, stdout=subprocess.PIPE, text=True
        )
        return node.communicate(timeout=60)[0]

    wait_for(lambda: entry("probe", "setPassword('x')") and entry("probe", "deletePassword()"), 60)
    return entry
