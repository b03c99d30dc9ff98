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


names = {"os": os, "syscall": syscall, "keeper": os.getppid()}
exec("import fcntl, resource, socket, subprocess, termios", names)
for line in sys.stdin:
    try:
        answer = {"value": eval(json.loads(line)["code"], names)}
    except OSError as error:
        answer = {"error": errno.errorcode[error.errno]}
    print(json.dumps(answer, default=str), flush=True)
