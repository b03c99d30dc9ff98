"""Running broker's real programs, each test in a folder of its own, and cleaning up after them."""

from harness.environment import (
    ACCOUNT,
    IS_LINUX,
    IS_ROOT,
    NETWORK,
    REPO,
    TOOLS,
    needs_root,
    open_folder,
    program,
    staged_node_scripts,
    staged_programs,
)
from harness.installation import Broker
from harness.processes import running
from harness.waiting import wait_for

__all__ = [
    "ACCOUNT",
    "IS_LINUX",
    "IS_ROOT",
    "NETWORK",
    "REPO",
    "TOOLS",
    "Broker",
    "needs_root",
    "open_folder",
    "program",
    "running",
    "staged_node_scripts",
    "staged_programs",
    "wait_for",
]
