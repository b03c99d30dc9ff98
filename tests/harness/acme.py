"""Debian's pebble, an ACME server, on loopback.

port = broker.reserve_port()
pebble = Pebble(broker, port)
gateway = Gateway(broker, *pebble.options, port=port, public_url=pebble.public_url)

From then on, the programs that `broker` starts trust pebble and what it issues.
"""

import json
import socket
import socketserver
import ssl
import struct
import threading

from cryptography import x509

from harness import wait_for
from harness.cluster import listening
from harness.environment import installed
from harness.stack import web
from harness.tls import Authority

TYPE_A, NO_SUCH_NAME = 1, 3


class Lookup(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        question = query[12 : query.index(0, 12) + 5]
        address = self.server.address
        record = b""
        if address and int.from_bytes(question[-4:-2]) == TYPE_A:
            # 0xC00C points at the name in the question.
            record = struct.pack("!HHHIH4s", 0xC00C, TYPE_A, 1, 0, 4, socket.inet_aton(address))
        flags = 0x8180 | (0 if address else NO_SUCH_NAME)
        header = query[:2] + struct.pack("!5H", flags, 1, bool(record), 0, 0)
        sender.sendto(header + question + record, self.client_address)


class Dns(socketserver.UDPServer):
    """Pebble's only resolver. Every name has `address`, or with None doesn't exist."""

    def __init__(self, broker):
        super().__init__(("127.0.0.1", 0), Lookup)
        self.address = "127.0.0.1"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        broker.callback(self.server_close)
        broker.callback(self.shutdown)


class Pebble:
    """It checks a name at `port`, where a real authority would use 443. `settings` go in its configuration.

    With `reuses_checks` it checks a name once for each account, and otherwise for nearly every order.
    `trust` is a PEM file with its roots.
    """

    def __init__(self, broker, port, lifetime=90 * 86400, reuses_checks=False, **settings):
        self.broker, self.port, self.public_url = broker, port, f"https://localhost:{port}"
        self.api, self.management = broker.reserve_port(), broker.reserve_port()
        self.directory = f"https://127.0.0.1:{self.api}/dir"
        self.options = ["--acme", "--acme-directory", self.directory]
        self.folder = broker.top / f"pebble-{self.api}"
        self.folder.mkdir()
        self.log, self.trust = self.folder / "pebble.log", self.folder / "trust.pem"
        self.dns, self.authority = Dns(broker), Authority(self.folder)
        pem = str(self.authority.issue())
        configuration = {
            "listenAddress": f"127.0.0.1:{self.api}",
            "managementListenAddress": f"127.0.0.1:{self.management}",
            "certificate": pem,
            "privateKey": pem,
            "tlsPort": port,
            "certificateValidityPeriod": lifetime,
            **settings,
        }
        (self.folder / "pebble.json").write_text(json.dumps({"pebble": configuration}))
        # By default it delays checks, refuses nonces and reuses checks, each at random.
        self.env = {
            "PEBBLE_VA_NOSLEEP": "1",
            "PEBBLE_WFE_NONCEREJECT": "0",
            "PEBBLE_AUTHZREUSE": "100" if reuses_checks else "0",
        }
        self.start()
        broker.env["BROKER_CA_FILE"] = str(self.trust)

    def start(self):
        """Each start has a new root, and knows no account or check."""
        program = installed("install_debian pebble") / "bin/pebble"
        resolver = f"127.0.0.1:{self.dns.server_address[1]}"
        command = [program, "-config", self.folder / "pebble.json", "-dnsserver", resolver]
        self.process = self.broker.launch(command, env=self.env, log=self.log)

        def started():
            assert self.process.poll() is None, self.log.read_text()
            return listening(self.api) and listening(self.management)

        wait_for(started, 60)
        root = web.get(f"https://127.0.0.1:{self.management}/roots/0").text
        self.trust.write_text(self.authority.file.read_text() + root)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def orders(self):
        return self.log.read_text().count("Added order")

    def served(self, verify=True):
        """The certificate that a client gets at `public_url`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.trust)
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with (
            socket.create_connection(("127.0.0.1", self.port), 60) as plain,
            context.wrap_socket(plain, server_hostname="localhost") as secure,
        ):
            return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True))
