"""Looking at processes from outside."""

import contextlib
from pathlib import Path

import psutil


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_family(process):
    """Kills a process that we started, with all its descendants, and reaps it."""
    family = [process]
    with contextlib.suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def peak_memory(process):
    """The most bytes that it has had resident. Linux only."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def cpu_seconds(process):
    """The processor time of its living threads, more exactly than psutil's 10 ms ticks. Linux only."""
    nanoseconds = 0
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        # A thread may end after it was listed.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9
