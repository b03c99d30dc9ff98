"""A server that runs the Python it is sent, and answers with its value or its error."""

import ctypes
import errno
import json
import os
import sys

libc = ctypes.CDLL(None, use_errno=True)


def syscall(*args):
    if libc.syscall(*args) < 0:
        raise OSError(ctypes.get_errno(), "")


def started_with(pid, part):
    """A process's "cmdline" or "environ". macOS has one call for the two, and gives both."""
    if sys.platform == "linux":
        with open(f"/proc/{pid}/{part}") as file:
            return file.read()
    ctl_kern, kern_procargs2 = 1, 49
    name = (ctypes.c_int * 3)(ctl_kern, kern_procargs2, pid)
    found = ctypes.create_string_buffer(64 << 10)
    size = ctypes.c_size_t(len(found))
    if libc.sysctl(name, len(name), found, ctypes.byref(size), None, ctypes.c_size_t(0)) < 0:
        raise OSError(ctypes.get_errno(), "")
    return found.raw[: size.value].decode(errors="replace")


names = {"os": os, "syscall": syscall, "started_with": started_with, "supervisor": os.getppid()}
exec("import ctypes, fcntl, resource, socket, subprocess, sys, termios, threading, time", names)
for line in sys.stdin:
    try:
        answer = {"value": eval(json.loads(line)["code"], names)}
    except OSError as error:
        answer = {"error": errno.errorcode.get(error.errno) or type(error).__name__}
    print(json.dumps(answer, default=str), flush=True)
