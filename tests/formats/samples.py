"""Putting the samples of format 1 back where broker looks for them."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from formats.machine import RECORDED_PROXY_PORT, RECORDED_PYTHON, RECORDED_TOP
from harness import program
from harness.cluster import Postgres
from harness.stdio import hand_over, sh
from harness.world import PYTHON

SAMPLES = Path(__file__).with_name("1")
# The throw-away secrets that the databases hold hashes of, and when they were recorded.
KNOWN = json.loads((SAMPLES / "known.json").read_text())

# The columns by which a row runs out, in Unix seconds.
DEADLINES = {
    "sessions": "expires_at",
    "links": "expires_at",
    "device_logins": "expires_at",
    "grants": "expires_at",
    "tokens": "expires_at",
    "mcp_sessions": "used_at",
}


def restore(machine, sample, folder):
    """Copies a sample into `folder`, with private modes, and with `machine`'s folders and proxy in it."""
    ours = {
        RECORDED_TOP: machine.top,
        RECORDED_PYTHON.parent: PYTHON.parent,
        f"127.0.0.1:{RECORDED_PROXY_PORT}": machine.proxy.address,
    }
    folder.mkdir(exist_ok=True)
    for source in sorted((SAMPLES / sample).rglob("*")):
        copy = folder / source.relative_to(SAMPLES / sample)
        if source.is_dir():
            copy.mkdir(mode=0o700, exist_ok=True)
            continue
        content = source.read_bytes()
        if source.suffix in (".json", ".toml"):
            for recorded, actual in ours.items():
                content = content.replace(str(recorded).encode(), str(actual).encode())
        copy.write_bytes(content)
        copy.chmod(0o600)
    hand_over(folder)


def postponing_deadlines():
    """SQL that gives each row the time that it had left when it was recorded."""
    age = int(time.time()) - KNOWN["recorded_at"]
    return "".join(f"UPDATE {table} SET {column} = {column} + {age};" for table, column in DEADLINES.items())


class Sqlite:
    """The recorded file, in the gateway's folder."""

    url = None

    def __init__(self, broker):
        self.file = broker.top / "gateway/gateway.db"
        self.file.parent.mkdir()
        self.restore()

    def restore(self):
        for old in self.file.parent.iterdir():
            old.unlink()
        self.file.write_bytes((SAMPLES / "sqlite/gateway.db").read_bytes())
        self.execute(postponing_deadlines())

    def execute(self, script):
        with closing(sqlite3.connect(self.file)) as database:
            database.executescript(script)

    def column(self, query):
        with closing(sqlite3.connect(self.file)) as database:
            return [str(value) for (value,) in database.execute(query)]

    def tables(self):
        return self.column("SELECT name FROM sqlite_master WHERE type = 'table'")


class PostgreSql:
    """A new server, with the recorded dump."""

    def __init__(self, broker):
        self.url = Postgres(broker).url
        self.restore()

    def restore(self):
        self.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        self._psql("--file", SAMPLES / "postgresql/gateway.sql")
        self.execute(postponing_deadlines())

    def _psql(self, *args):
        options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
        return sh(program("psql"), *options, *args, self.url)

    def execute(self, script):
        self._psql("--command", script)

    def column(self, query):
        return self._psql("--command", query).splitlines()

    def tables(self):
        return self.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
