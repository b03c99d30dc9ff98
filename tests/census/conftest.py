import subprocess
from pathlib import Path

import pytest

from census.account import Account
from census.stand_ins import StandIns
from harness import REPO


@pytest.fixture
def account(broker):
    return Account(broker)


@pytest.fixture(scope="module")
def stand_ins():
    with StandIns() as stand_ins:
        yield stand_ins


@pytest.fixture(scope="module")
def runtimes():
    """The prefix of the runtimes that only the long tests need, installed at their first run."""
    script = (
        '. tests/tools.sh; folder=$shelf/runtimes-$(digest "$needs/runtimes.lock"); '
        'once "$folder" install_conda "$needs/runtimes.lock" && echo "$folder"'
    )
    return Path(subprocess.check_output(["bash", "-c", script], cwd=REPO, text=True).strip())
