"""Popular servers, added together with their defaults, each doing its real job."""

import shlex
from contextlib import ExitStack

import pytest

from census import servers
from census.account import AUTHOR, MANAGED_PYTHON, Account
from harness import Broker, wait_for
from harness.cluster import Postgres

ALL = list(servers.census("", "", ""))
QUICK = ["git", "sqlite", "memory"]
# Every server downloads its packages at the same time.
PATIENCE = 900


def serve(account, stand_ins, names, database=""):
    census = servers.census(account.home, stand_ins.host, database)
    for name in names:
        servers.add(account, name, census[name])
    assert not any("sandbox" in rule for rule in account.rules().values())
    account.write("projects/shop/new.py", "")
    account.write("projects/shop/notes.private", "")
    account.up()
    return census


def follow_advice(account, name, server, options):
    """Sees the server fail, at its start or in its call, and runs the command that broker prints."""
    wait_for(lambda: account.is_ready(name) or options in account.advice(name), PATIENCE)
    assert not account.is_ready(name) or servers.failure(account.client(name), server)
    wait_for(lambda: options in account.advice(name))
    account.grant(name, *shlex.split(options))
    wait_for(lambda: not servers.failure(account.client(name, PATIENCE), server), 120)


def check(account, name, server):
    for options in server.printed:
        follow_advice(account, name, server, options)
    assert servers.failure(account.client(name, PATIENCE), server) is None

    if name == "git":
        show = ["git", "-C", "projects/shop", "show", "--name-only", "--format=%an <%ae>"]
        author, *files = account.shell(*show).splitlines()
        assert author == AUTHOR and "new.py" in files and "notes.private" not in files
    if name == "memory":
        assert "kept" in (account.home / "data/memory.jsonl").read_text()


def test_git_sqlite_and_memory(account, stand_ins):
    servers.furnish(account, stand_ins)
    census = serve(account, stand_ins, QUICK)
    for name in QUICK:
        check(account, name, census[name])


@pytest.fixture(scope="module")
def everything(binaries, stand_ins, runtimes):
    with ExitStack() as stack:
        account = Account(stack.enter_context(Broker(binaries)))
        servers.furnish(account, stand_ins)
        # serena runs its language server on this version.
        account.install_python(MANAGED_PYTHON.replace("3.12", "3.13"), runtimes, "3.13")
        servers.write_own_servers(account)
        yield account, serve(account, stand_ins, ALL, Postgres(account.broker).url)


@pytest.mark.long
@pytest.mark.timeout(2 * PATIENCE)
# The server that signs in goes first, since it waits for its owner for only so long.
@pytest.mark.parametrize("name", sorted(ALL, key=lambda name: name != "oauth"))
def test_all_together(everything, stand_ins, name):
    account, census = everything
    if name == "oauth":
        servers.sign_in(account, name, stand_ins, PATIENCE)
    check(account, name, census[name])
