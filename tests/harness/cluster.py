"""Gateway replicas with PostgreSQL, NATS and nginx, all on loopback in temporary folders."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from harness import ACCOUNT, IS_ROOT, REPO, TOOLS, debian_env, free_port, open_folder, wait_for
from harness.stack import Gateway, web

AS_ACCOUNT = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []} if IS_ROOT else {}
PUBLIC_URL = "https://mcp.example.com"


def program(name):
    folders = [*TOOLS.glob("debian/usr/lib/postgresql/*/bin"), *Path("/usr/lib/postgresql").glob("*/bin")]
    folders += [TOOLS / "debian/usr/sbin", TOOLS / "debian/usr/bin", "/usr/sbin", os.environ["PATH"]]
    return shutil.which(name, path=":".join(map(str, folders)))


def listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class Service:
    """A program on a port of its own, run by an ordinary account in a folder of its own."""

    def __init__(self, broker):
        self.broker, self.port, self.folder = broker, free_port(), broker.enter_context(open_folder())
        os.chown(self.folder, ACCOUNT.pw_uid, -1)
        self.options = {"env": debian_env(), "cwd": self.folder, **AS_ACCOUNT}
        broker.callback(self.stop)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = self.broker.launch(self.command, stdout=log, stderr=log, **self.options)

        def started():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return self.is_up()

        wait_for(started, 60)

    def is_up(self):
        return listening(self.port)

    def stop(self):
        """All three take SIGINT as an order to drop their clients and exit."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            self.process.wait(60)


class Postgres(Service):
    def __init__(self, broker):
        super().__init__(broker)
        create = [
            program("initdb"),
            "--no-sync",
            "--auth=trust",
            "-U",
            "broker",
            "-E",
            "UTF8",
            "--locale=C",
            "data",
        ]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **self.options)
        self.command = [program("postgres"), "-D", "data", "-F", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        self.url = f"postgres://broker@127.0.0.1:{self.port}/postgres"
        self.start()

    def is_up(self):
        return subprocess.run([program("pg_isready"), "-q", "-d", self.url], env=debian_env()).returncode == 0


class Nats(Service):
    def __init__(self, broker):
        super().__init__(broker)
        self.command = [
            program("nats-server"),
            "-a",
            "127.0.0.1",
            "-p",
            self.port,
            "--user",
            "u",
            "--pass",
            "n@ts",
        ]
        self.url = f"nats://u:n%40ts@127.0.0.1:{self.port}"
        self.start()


class Nginx(Service):
    """docs/nginx.conf, with the replicas' addresses, and without TLS."""

    def __init__(self, broker, replicas):
        super().__init__(broker)
        site = (REPO / "docs/nginx.conf").read_text().replace("443 ssl", f"127.0.0.1:{self.port}")
        site = re.sub(r"10\.0\.0\.(\d):7878", lambda n: f"127.0.0.1:{replicas[int(n[1]) - 1].port}", site)
        site = re.sub(r"ssl_certificate.*", "", site)
        scratch = "".join(
            f"{use}_temp_path {use};" for use in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        )
        main = "daemon off; pid pid; error_log stderr; events { worker_connections 1000; }"
        (self.folder / "nginx.conf").write_text(f"{main}\nhttp {{ access_log off; {scratch}\n{site}}}")
        self.command = [program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()


def is_ready(replica):
    return replica.answers() and web.get(f"{replica.url}/readyz").is_success


class Cluster:
    """Replicas that all start at once on an empty database. With three, `nginx` is in front."""

    def __init__(self, broker, count=3):
        self.postgres, self.nats = Postgres(broker), Nats(broker)
        options = ["--auto-approve", "--nats", self.nats.url, "--behind-proxy", "--public-url", PUBLIC_URL]
        self.replicas = [
            Gateway(broker, *options, database=self.postgres.url, wait=False) for _ in range(count)
        ]
        self.ready()
        self.nginx = Nginx(broker, self.replicas) if count == 3 else None

    def ready(self):
        wait_for(lambda: all(map(is_ready, self.replicas)), 60)

    def holder(self):
        """The replica that a device has connected to most recently."""

        def when(replica):
            return max(re.findall(r"(\S+) +INFO device connected", replica.log.read_text()), default="")

        return max(self.replicas, key=when)
