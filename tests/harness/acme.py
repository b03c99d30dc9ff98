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

    It checks the name for every order, unless `reuses_checks`. `trust` is a PEM file with its roots.
    """

    def __init__(self, broker, port, lifetime=90 * 86400, reuses_checks=False, **settings):
        api, management = broker.reserve_port(), broker.reserve_port()
        folder = broker.top / f"pebble-{api}"
        folder.mkdir()
        self.dns, self.log, self.trust = Dns(broker), folder / "pebble.log", folder / "trust.pem"
        self.port, self.public_url = port, f"https://localhost:{port}"
        self.directory = f"https://127.0.0.1:{api}/dir"
        self.options = ["--acme", "--acme-directory", self.directory]
        authority = Authority(folder)
        pem = str(authority.issue())
        configuration = {
            "listenAddress": f"127.0.0.1:{api}",
            "managementListenAddress": f"127.0.0.1:{management}",
            "certificate": pem,
            "privateKey": pem,
            "tlsPort": port,
            "certificateValidityPeriod": lifetime,
            **settings,
        }
        (folder / "pebble.json").write_text(json.dumps({"pebble": configuration}))
        resolver = f"127.0.0.1:{self.dns.server_address[1]}"
        program = installed("install_pebble") / "bin/pebble"
        # By default it delays checks, refuses nonces and reuses checks, each at random.
        env = {
            "PEBBLE_VA_NOSLEEP": "1",
            "PEBBLE_WFE_NONCEREJECT": "0",
            "PEBBLE_AUTHZREUSE": "100" if reuses_checks else "0",
        }
        command = [program, "-config", folder / "pebble.json", "-dnsserver", resolver]
        self.process = broker.launch(command, env=env, log=self.log)

        def started():
            assert self.process.poll() is None, self.log.read_text()
            return listening(api) and listening(management)

        wait_for(started, 60)
        root = web.get(f"https://127.0.0.1:{management}/roots/0").text
        self.trust.write_text(authority.file.read_text() + root)
        broker.env["BROKER_CA_FILE"] = str(self.trust)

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
