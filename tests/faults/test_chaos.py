"""Runs of chaos.py, which needs a process of its own for its mount namespace."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def run_chaos(binaries, *options):
    env = {**os.environ, "BROKER_TEST_PROGRAMS": str(binaries)}
    subprocess.run([sys.executable, Path(__file__).with_name("chaos.py"), *options], env=env, check=True)


def test_through_every_fault_calls_end_run_once_and_leave_no_process(binaries):
    """One round: every kind of fault that takes less than half a minute."""
    run_chaos(binaries)


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(1, 7))
def test_the_same_holds_through_eleven_rounds_and_a_lost_link(binaries, seed):
    run_chaos(binaries, "--faults", "167", "--seed", str(seed))
