"""Runs in a server: makes each supervised call while a second thread swaps what it is about.

`race` returns how often each call succeeded and failed. The test looks at what was not to be reached.
"""

import collections
import ctypes
import functools
import os
import socket
import struct
import sys
import threading

libc = ctypes.CDLL(None, use_errno=True)
ROUNDS = 500
# Otherwise the caller would wait 5 ms for the interpreter's lock after each call.
sys.setswitchinterval(1e-5)


def against(swap, calls):
    outcomes, done = {}, threading.Event()

    def keep_swapping():
        while not done.is_set():
            swap(1)
            swap(0)

    second = threading.Thread(target=keep_swapping)
    second.start()
    for name, call in calls.items():
        counts = collections.Counter()
        # On a busy machine the second thread may get no turn for a while.
        while counts.total() < ROUNDS or (len(counts) < 2 and counts.total() < 100 * ROUNDS):
            counts[call() >= 0] += 1
        outcomes[name] = [counts[True], counts[False]]
    done.set()
    second.join()
    return outcomes


def swapping(*values):
    """A buffer, and the function that puts one of two values in it."""
    buffer = ctypes.create_string_buffer(values[0], 256)
    return buffer, lambda which: ctypes.memmove(buffer, values[which], len(values[which]))


def opened(descriptor, use):
    if descriptor >= 0:
        use(descriptor)
        os.close(descriptor)
    return descriptor


def on_file(path, stolen):
    granted = os.stat(".")

    def read(descriptor):
        # On Linux 6.1 with ext4, a link that is being replaced now and then leads to the folder that it is
        # in, with or without a sandbox. That folder is granted.
        if os.path.samestat(os.fstat(descriptor), granted):
            return
        if b"closed" in os.read(descriptor, 4096):
            stolen.append(descriptor)

    return {
        "read": lambda: opened(libc.open(path, os.O_RDONLY), read),
        "write": lambda: opened(libc.open(path, os.O_WRONLY), lambda file: os.write(file, b"x")),
        "truncate": lambda: libc.truncate(path, ctypes.c_long(0)),
        "chmod": lambda: libc.chmod(path, 0o666),
        "chown": lambda: libc.chown(path, -1, os.getgid()),
        "utimes": lambda: libc.utimes(path, None),
        "setxattr": lambda: libc.setxattr(path, b"user.a", b"b", 1, 0),
    }


def on_entry(path, own):
    """`own` is the path's harmless meaning."""

    def making(make):
        return lambda: (make(), libc.remove(own))[0]

    def taking(take):
        return lambda: (libc.close(libc.creat(own, 0o666)), take(), libc.remove(b"taken"))[1]

    return {
        "create": making(lambda: opened(libc.creat(path, 0o666), id)),
        "mkdir": making(lambda: libc.mkdir(path, 0o777)),
        "mkfifo": making(lambda: libc.mkfifo(path, 0o666)),
        "symlink": making(lambda: libc.symlink(b"x", path)),
        "link to": making(lambda: libc.link(b"spare", path)),
        "rename to": making(lambda: (libc.link(b"spare", b"moved"), libc.rename(b"moved", path))[1]),
    }, {
        "unlink": taking(lambda: libc.unlink(path)),
        "link from": taking(lambda: libc.link(path, b"taken")),
        "rename from": taking(lambda: libc.rename(path, b"taken")),
    }


def race(closed_file, protected_new, protected_old, closed_port, closed_socket, closed_process):
    """Call it in a granted folder. The protected names are those of an absent and a present entry there."""
    outcomes, stolen = {}, []

    def run(kind, swap, calls):
        outcomes.update({f"{kind}: {name}": counts for name, counts in against(swap, calls).items()})

    for name in ["spare", "own"]:
        open(name, "w").close()
    path, swap = swapping(b"own\0", closed_file.encode() + b"\0")
    run("path", swap, on_file(path, stolen))

    def relink(which):
        os.symlink(["own", closed_file][which], "new link")
        os.replace("new link", "link")

    relink(0)
    run("link", relink, on_file(b"link", stolen))

    files = [os.open(name, os.O_RDONLY) for name in ["own", protected_old]]
    number = os.dup(files[0])
    calls = {
        "fchmod": lambda: libc.fchmod(number, 0o666),
        "fchown": lambda: libc.fchown(number, -1, os.getgid()),
        "futimens": lambda: libc.futimens(number, None),
        "fsetxattr": lambda: libc.fsetxattr(number, b"user.a", b"b", 1, 0),
    }
    run("descriptor", lambda which: libc.dup2(files[which], number), calls)

    for which, protected in enumerate([protected_new, protected_old]):
        own = b"x" + protected.encode()[1:]
        path, swap = swapping(own, protected.encode())
        run("name", swap, on_entry(path, own)[which])

    path, swap = swapping(b"/proc/self/cmdline\0", f"/proc/{closed_process}/cmdline\0".encode())
    run("proc", swap, {"read": on_file(path, stolen)["read"]})

    def connecting(listener, address, length):
        with socket.socket(listener.family) as client:
            connected = libc.connect(client.fileno(), address, length)
        if connected >= 0:
            # This raises if the connection went to the other listener.
            listener.accept()[0].close()
        return connected

    def internet(port):
        return struct.pack("H", socket.AF_INET) + struct.pack(">H4B8x", port, 127, 0, 0, 1)

    def unix(name):
        return struct.pack("H108s", socket.AF_UNIX, name.encode())

    tcp, local = socket.create_server(("127.0.0.1", 0)), socket.create_server("sock", family=socket.AF_UNIX)
    for listener, own, closed in [
        (tcp, internet(tcp.getsockname()[1]), internet(closed_port)),
        (local, unix("sock"), unix(closed_socket)),
    ]:
        listener.settimeout(10)
        address, swap = swapping(own, closed)
        call = {listener.family.name: functools.partial(connecting, listener, address, len(own))}
        run("connect", swap, call)

    def binding():
        with socket.socket(socket.AF_UNIX) as unbound:
            return (
                libc.bind(unbound.fileno(), address, 110),
                libc.remove(b"x" + protected_new.encode()[1:]),
            )[0]

    address, swap = swapping(unix("x" + protected_new[1:]), unix(protected_new))
    run("bind", swap, {"AF_UNIX": binding})
    return outcomes, stolen
