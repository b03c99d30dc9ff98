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
    """One round: every kind of fault."""
    run_chaos(binaries)


def test_every_call_outlasts_a_link_fault_when_the_device_comes_back_on_another_replica(binaries):
    run_chaos(binaries, "--gateways", "3")


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(1, 7))
@pytest.mark.parametrize("gateways", ["1", "3"])
def test_the_same_holds_through_many_rounds(binaries, seed, gateways):
    run_chaos(binaries, "--faults", "167", "--seed", str(seed), "--gateways", gateways)
