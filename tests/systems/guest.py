"""A Debian system in QEMU, with no network, which runs the shell scripts that a test sends it."""

import json
import shlex
import socket
import tarfile
from typing import NamedTuple

import websockets

from harness import REPO, TOOLS, transcript
from harness.environment import installed

PROGRAMS = ["broker", "broker-spawner", "broker-tunneld"]
# The guest has the tools where the harness expects them, so that the tests can run there too.
NODE = "/opt/tools/node"
EVERYTHING = f"{NODE}/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
# An emulated processor is tens of times slower than a real one.
PATIENCE = 3000
# This keeps /tmp on the disk. Linux 6.1 has no extended attributes on tmpfs, and tests set some.
ON_DISK_TMP = "systemd.mask=tmp.mount"

SET_UP = f"""
mkdir -p /opt/tools/debian /opt/tools/conda
ln -s /usr/bin /opt/tools/debian/bin
tar -xf /dev/vdc --no-same-owner -C /opt
cp /opt/tests/node/gateway-client.js {NODE}
cat /usr/share/ca-certificates/mozilla/*.crt >/etc/ssl/certs/ca-certificates.crt
useradd --create-home --shell /bin/bash owner
"""


class Machine(NamedTuple):
    architecture: str
    # The release of Debian whose kernel it boots.
    kernel: str
    emulator: list[str]
    console: str


X86 = Machine("amd64", "bookworm", ["qemu-system-x86_64", "-machine", "q35", "-cpu", "Nehalem"], "ttyS0")
ARM = Machine("arm64", "trixie", ["qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72"], "ttyAMA0")


class Guest:
    """Each of `builds` is a folder of broker's programs, which the guest finds under that name in /opt.

    The folder `shared` of this machine can be mounted there over 9p.
    """

    def __init__(self, broker, machine, kernel_options="", **builds):
        image = installed(f"install_guest {machine.architecture} {machine.kernel}")
        tools, top = installed("install_debian emulator"), broker.top
        self.shared = top / "shared"
        self.shared.mkdir()
        with tarfile.open(top / "files.tar", "w") as files:
            files.add(REPO / "tests", "tests", filter=without_caches)
            # Debian's is too old for the harness.
            files.add(websockets.__path__[0], "tests/websockets", filter=without_caches)
            for name, folder in builds.items():
                for program in PROGRAMS:
                    files.add(folder / program, f"{name}/{program}")
        mke2fs = [tools / "bin/mke2fs", "-q", "-t", "ext4", "-d", TOOLS / "node", top / "node.disk", "1G"]
        assert broker.launch(mke2fs).wait() == 0

        self.port, theirs = socket.socketpair()
        broker.enter_context(self.port).settimeout(PATIENCE)
        options = [
            *("-accel", "tcg", "-smp", "2", "-m", "3G", "-nodefaults", "-nic", "none"),
            *("-display", "none", "-serial", "stdio", "-device", "virtio-rng-pci"),
            *("-L", tools / "root/usr/share/qemu", "-L", tools / "root/usr/share/seabios"),
            *("-kernel", image / "kernel", "-initrd", image / "initrd"),
            *("-append", f"console={machine.console} quiet {ON_DISK_TMP} {kernel_options}"),
            *("-device", "virtio-serial-pci", "-chardev", f"socket,id=agent,fd={theirs.fileno()}"),
            *("-device", "virtserialport,chardev=agent"),
            *("-virtfs", f"local,path={self.shared},mount_tag=shared,security_model=mapped-file"),
        ]
        for disk in [image / "disk", top / "node.disk", top / "files.tar"]:
            options += ["-drive", f"file={disk},format=raw,if=virtio,snapshot=on"]
        command = [tools / "bin" / machine.emulator[0], *machine.emulator[1:], *options]
        env = {"QEMU_MODULE_DIR": str(next(tools.glob("root/usr/lib/*/qemu"))), "TMPDIR": str(top)}
        with theirs:
            broker.launch(command, env=env, pass_fds=[theirs.fileno()])
        self.answers = self.port.makefile()
        self._await_boot()
        self.run(SET_UP)

    def _await_boot(self):
        assert self.answers.readline() == '[0, "booted"]\n'

    def reboot(self):
        self.run("systemd-run --quiet --on-active=1 systemctl reboot")
        self._await_boot()

    def attempt(self, script, user=None):
        """The exit status and output of a script, run as root or in a login session of `user`."""
        if user:
            script = f"runuser --login {user} --command {shlex.quote('set -e; ' + script)}"
        self.port.sendall(json.dumps(script).encode() + b"\n")
        status, output = json.loads(self.answers.readline())
        transcript.record(f"in the guest, `{script:.300}` exited with {status}", output)
        return status, output

    def run(self, script, user=None):
        status, output = self.attempt(script, user)
        assert status == 0, output
        return output.strip()

    def until(self, script, user=None):
        """Repeats a script until it succeeds, and returns its output."""
        retry = f"until ({script}) >/dev/null 2>&1 || ((SECONDS > 180)); do sleep 2; done"
        return self.run(f"{retry}; {script}", user)

    def echo(self, url, token, tool):
        """Calls the reference server's `echo` with the official client, and fails unless it answers."""
        jobs = json.dumps([{"url": url, "calls": [{"name": tool, "arguments": {"message": "hello"}}]}])
        said = self.run(f"TOKEN={token} node {NODE}/gateway-client.js 1 {shlex.quote(jobs)}")
        assert "Echo: hello" in said


def without_caches(member):
    return None if {"node_modules", "__pycache__"} & set(member.name.split("/")) else member
