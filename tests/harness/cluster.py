"""Gateway replicas with PostgreSQL, NATS and nginx, all on loopback in temporary folders."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from harness import ACCOUNT, REPO, open_folder, program, wait_for
from harness.stack import Gateway, web
from harness.stdio import AS_ACCOUNT

PUBLIC_URL = "https://mcp.example.com"


def listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class Service:
    """A program on a port of its own, run by an ordinary account in a folder of its own.

    With an `authority` it takes only TLS connections, and `pem` has its certificate and key.
    """

    def __init__(self, broker, authority):
        self.broker, self.port, self.folder = (
            broker,
            broker.reserve_port(),
            broker.enter_context(open_folder()),
        )
        os.chown(self.folder, ACCOUNT.pw_uid, -1)
        self.options = {"cwd": self.folder, **AS_ACCOUNT}
        if authority:
            self.pem = Path(shutil.copy(authority.issue(), self.folder))
            os.chown(self.pem, ACCOUNT.pw_uid, -1)
            self.pem.chmod(0o600)
        broker.callback(self.stop)

    def start(self):
        self.process = self.broker.launch(self.command, log=self.folder / "log", **self.options)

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
    def __init__(self, broker, authority=None):
        super().__init__(broker, authority)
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
        if authority:
            (self.folder / "data/pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 trust\n")
            self.command += ["--ssl=on", f"--ssl_cert_file={self.pem}", f"--ssl_key_file={self.pem}"]
            self.url += "?sslmode=verify-full"
        self.start()

    def is_up(self):
        ask = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "broker"]
        return subprocess.run(ask).returncode == 0

    def sql(self, *statements):
        """Runs each in a transaction of its own, and returns what they print."""
        commands = [f"--command={statement}" for statement in statements]
        psql = [program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", self.url, *commands]
        return subprocess.check_output(psql, text=True).strip()

    def configure(self, setting, value):
        self.sql(f"ALTER SYSTEM SET {setting} = '{value}'", "SELECT pg_reload_conf()")


class Standby(Postgres):
    """An asynchronous copy of `primary`, which is stopped for a moment to make it."""

    def __init__(self, broker, primary):
        Service.__init__(self, broker, None)
        self.primary = primary
        primary.stop()
        subprocess.run(["cp", "-a", primary.folder / "data", self.folder], check=True)
        (self.folder / "data/standby.signal").touch()
        primary.start()
        self.command = [self.port if word == primary.port else word for word in primary.command]
        self.url = primary.url.replace(str(primary.port), str(self.port))
        self.start()
        self.configure("primary_conninfo", primary.url)

    def fall_behind(self):
        """Takes all that has been committed so far, and nothing after that."""
        end = self.primary.sql("SELECT pg_current_wal_flush_lsn()")
        wait_for(lambda: self.sql(f"SELECT pg_last_wal_replay_lsn() >= '{end}'") == "t", 60)
        self.configure("primary_conninfo", "")
        wait_for(lambda: self.primary.sql("SELECT count(*) FROM pg_stat_replication") == "0", 60)

    def promote(self):
        assert self.sql("SELECT pg_promote()") == "t"


class Nats(Service):
    """With a `config`, that file's text says who may connect."""

    def __init__(self, broker, authority=None, config=None):
        super().__init__(broker, authority)
        self.command = [program("nats-server"), "-a", "127.0.0.1", "-p", self.port]
        if config:
            (self.folder / "nats.conf").write_text(config)
            self.command += ["-c", "nats.conf"]
        else:
            self.command += ["--user", "u", "--pass", "n@ts"]
        if authority:
            self.command += ["--tls", "--tlscert", self.pem, "--tlskey", self.pem]
        self.url = f"{'tls' if authority else 'nats'}://u:n%40ts@127.0.0.1:{self.port}"
        self.start()


class Nginx(Service):
    """docs/nginx.conf, with the replicas' addresses."""

    def __init__(self, broker, replicas, authority=None):
        super().__init__(broker, authority)
        site = (REPO / "docs/nginx.conf").read_text().replace("listen 443", f"listen 127.0.0.1:{self.port}")
        site = re.sub(r"10\.0\.0\.(\d):7878", lambda n: f"127.0.0.1:{replicas[int(n[1]) - 1].port}", site)
        if authority:
            site = re.sub(r"/etc/ssl/.*\.pem", str(self.pem), site)
        else:
            site = re.sub(r"ssl_certificate.*| ssl(?=;)", "", site)
        scratch = "".join(
            f"{use}_temp_path {use};" for use in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        )
        main = "daemon off; pid pid; error_log stderr; events { worker_connections 1000; }"
        (self.folder / "nginx.conf").write_text(f"{main}\nhttp {{ access_log off; {scratch}\n{site}}}")
        self.command = [program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.port}"
        self.start()


def is_ready(replica):
    return replica.answers() and web.get(f"{replica.url}/readyz").is_success


class Cluster:
    """Replicas that all start at once on an empty database. With three, `nginx` is in front."""

    def __init__(self, broker, count=3, authority=None):
        self.postgres, self.nats = Postgres(broker, authority), Nats(broker, authority)
        options = ["--auto-approve", "--nats", self.nats.url, "--behind-proxy", "--public-url", PUBLIC_URL]
        self.replicas = [
            Gateway(broker, *options, database=self.postgres.url, wait=False) for _ in range(count)
        ]
        self.ready()
        self.nginx = Nginx(broker, self.replicas, authority) if count == 3 else None

    def ready(self):
        wait_for(lambda: all(map(is_ready, self.replicas)), 60)

    def holder(self):
        """The replica that a device has connected to most recently."""

        def when(replica):
            return max(re.findall(r"(\S+) +INFO device connected", replica.log.read_text()), default="")

        return max(self.replicas, key=when)
