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


names = {"os": os, "syscall": syscall, "supervisor": os.getppid()}
exec("import ctypes, fcntl, resource, socket, subprocess, sys, termios, threading, time", names)
for line in sys.stdin:
    try:
        answer = {"value": eval(json.loads(line)["code"], names)}
    except OSError as error:
        answer = {"error": errno.errorcode.get(error.errno) or type(error).__name__}
    print(json.dumps(answer, default=str), flush=True)
