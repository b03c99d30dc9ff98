import itertools
import os
import subprocess

import pytest

from harness import open_folder
from harness.stdio import AS_ACCOUNT, USER, Client, hand_over


@pytest.fixture
def work():
    """A folder that belongs to the tools' account."""
    with open_folder() as folder:
        yield hand_over(folder)


@pytest.fixture
def serve(broker):
    """Starts `broker stdio FLAGS`.

    With `setup`, it runs in network and mount namespaces of its own, which that shell text arranges.
    """
    numbers = itertools.count()

    def serve(*flags, env=None, setup=None):
        log = broker.top / f"stdio-{next(numbers)}.log"
        # No test may reach this machine's own services.
        env = {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={broker.top}/no-bus", **(env or {})}
        command, options = [broker.program, "stdio", *USER, *flags], {}
        if setup:
            private = ["unshare", "--map-root-user", "--mount", "--net"]
            if subprocess.run([*private, "true"], **AS_ACCOUNT).returncode:
                pytest.skip("needs unprivileged user namespaces")
            script = (
                f'PATH=$PATH:/usr/sbin:/sbin\n{setup}\nexec unshare --map-user=1000 --map-group=1000 "$@"'
            )
            command, options = (
                [*private, "sh", "-ec", script, "sh", broker.program, "stdio", *flags],
                AS_ACCOUNT,
            )
            env = {"PATH": os.environ["PATH"], **env}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Client(broker.launch(command, env=env, log=log, **pipes, **options), log)

    return serve


@pytest.fixture
def host(serve):
    """The server with no flags."""
    return serve()


@pytest.fixture
def programs(broker):
    """Puts shell scripts first on a server's PATH, and returns its environment."""
    folder = broker.top / "programs"
    folder.mkdir(mode=0o755)

    def programs(**scripts):
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        return {"PATH": f"{folder}:{os.environ['PATH']}"}

    return programs
