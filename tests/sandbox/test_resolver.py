"""A confined tunneld still resolves names after the network has changed."""

import os
import shutil
import socket
import threading

from harness import needs_root, wait_for
from harness.backend import KEY, Daemon
from harness.tls import Authority


def name_server(broker, host, knows_the_name):
    """Listens on port 53 of a loopback address, and answers with 127.0.0.1 or "no such name"."""
    address = f"127.53.{os.getpid() % 250}.{host}"
    listener = broker.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    listener.bind((address, 53))

    def answer():
        while True:
            query, asker = listener.recvfrom(512)
            found = knows_the_name and query.endswith(b"\0\1\0\1")
            header = query[:2] + bytes([0x81, 0x80 if knows_the_name else 0x83, 0, 1, 0, found, 0, 0, 0, 0])
            record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1" if found else b""
            listener.sendto(header + query[12:] + record, asker)

    threading.Thread(target=answer, daemon=True).start()
    return f"nameserver {address}\n"


@needs_root
def test_a_replaced_resolv_conf_is_followed(broker):
    authority = Authority(broker.top)
    daemon, etc = Daemon(broker, authority.server("gateway.test")), broker.top / "etc"
    etc.mkdir()
    for name in ["passwd", "group"]:
        shutil.copy(f"/etc/{name}", etc)
    (etc / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: dns\n")
    (etc / "resolv.conf").write_text(name_server(broker, 1, False))
    run = [broker.program, "run", "--backend", f"https://gateway.test:{daemon.port}", "--api-key", KEY]
    broker.env = {key: broker.env[key] for key in ["PATH", "BROKER_HOME"]}
    own_etc = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    broker.launch([*own_etc, *run], env={"BROKER_CA_FILE": str(authority.file)})
    wait_for(lambda: "can't resolve gateway.test" in daemon.log())

    (etc / "new").write_text(name_server(broker, 2, True))
    (etc / "new").replace(etc / "resolv.conf")
    assert daemon.accept().hello["type"] == "client_hello"
