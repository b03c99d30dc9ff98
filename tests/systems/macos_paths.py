"""A pytest plugin that gives each installation paths like those of macOS.

Its home has a space in its name, and its variables reach that through a link, as /tmp leads to /private/tmp.
"""

import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def homes_behind_a_link():
    # A plugin is loaded before conftest.py, which has to be the first to import the harness.
    from harness import Broker, open_folder

    set_up = Broker.__init__

    def set_up_behind_link(broker, binaries, top=None):
        if top:
            return set_up(broker, binaries, top)
        home = Path(tempfile.mkdtemp(prefix="A User ", dir=root / "private"))
        home.chmod(0o755)
        set_up(broker, binaries, home)
        linked = root / "Users" / home.name
        broker.env.update(HOME=str(linked), BROKER_HOME=str(linked / broker.home.name))

    with open_folder() as root, pytest.MonkeyPatch.context() as patch:
        (root / "private").mkdir(mode=0o755)
        (root / "Users").symlink_to("private")
        patch.setattr(Broker, "__init__", set_up_behind_link)
        yield
