"""One round of chaos.py: every kind of fault that takes less than half a minute."""

import subprocess
import sys
from pathlib import Path


def test_through_every_fault_calls_end_run_once_and_leave_no_process(binaries):
    subprocess.run([sys.executable, Path(__file__).with_name("chaos.py"), binaries], check=True)
