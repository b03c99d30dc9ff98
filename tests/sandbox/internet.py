"""A network namespace with no way out, in which public and private addresses and a resolver are ours."""

import contextlib
import os
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dnslib import QTYPE, RCODE, RR, DNSRecord

from harness import program
from harness.stdio import sh

RESOLVER = "10.0.0.53"
# Each is an address of the namespace's loopback interface.
NAMES = {
    "api.example.com": "93.184.216.34",
    "cdn.eu.example.com": "93.184.216.35",
    "other.example.org": "93.184.216.36",
    "six.example.com": "2606:2800:220::1",
    "db.corp.example": "10.1.2.3",
    "rebound.example.com": "10.1.2.4",
    "private6.example.com": "fd12::1",
    "metadata.example.com": "169.254.169.254",
    "proxy.corp.example": "10.0.0.8",
    "self.example.com": "127.0.0.1",
}
# This machine's own public address, and that of another machine on its link.
OWN, NEIGHBOUR = "93.184.217.1", "93.184.217.2"


def ip(commands):
    sh(program("ip"), "-batch", "-", input="\n".join(commands))


@contextlib.contextmanager
def namespace(existing=None):
    """Moves this thread, and what it starts meanwhile, to a network namespace: a new one by default."""
    with open("/proc/thread-self/ns/net") as earlier:
        if existing:
            os.setns(existing, os.CLONE_NEWNET)
        else:
            os.unshare(os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(earlier, os.CLONE_NEWNET)


class Internet(contextlib.ExitStack):
    """`asked` has the names that reached the resolver, and `visits` the addresses that got a request."""

    def __enter__(self):
        self.asked, self.visits = [], []
        self.enter_context(namespace())
        with namespace():
            self.other_machine = self.enter_context(open("/proc/thread-self/ns/net"))
        peer = f"peer name far netns /proc/{os.getpid()}/fd/{self.other_machine.fileno()}"
        addresses = {RESOLVER, *NAMES.values()} - {"127.0.0.1"}
        ip(["link set lo up", *(f"address add {address} dev lo" for address in addresses)])
        ip([f"link add near type veth {peer}", f"address add {OWN}/24 dev near", "link set near up"])
        with namespace(self.other_machine):
            ip([f"address add {NEIGHBOUR}/24 dev far", "link set far up"])

        self.serve(socketserver.ThreadingUDPServer((RESOLVER, 53), DatagramResolver))
        self.serve(socketserver.ThreadingTCPServer((RESOLVER, 53), StreamResolver))
        self.serve(BothFamilies(("::", 80), Site))
        self.serve(socketserver.UDPServer((NAMES["api.example.com"], 7), Echo))
        return self

    def serve(self, server):
        server.internet, server.daemon_threads = self, True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)

    def answer(self, message):
        query = DNSRecord.parse(message)
        name, reply = str(query.q.qname).rstrip(".").lower(), query.reply()
        self.asked.append(name)
        if name not in NAMES:
            reply.header.rcode = RCODE.NXDOMAIN
        elif (kind := "AAAA" if ":" in NAMES[name] else "A") == QTYPE[query.q.qtype]:
            reply.add_answer(*RR.fromZone(f"{name} 60 CNAME edge.test\nedge.test 60 {kind} {NAMES[name]}"))
        return reply.pack()


class DatagramResolver(socketserver.BaseRequestHandler):
    def handle(self):
        message, listener = self.request
        listener.sendto(self.server.internet.answer(message), self.client_address)


class StreamResolver(socketserver.StreamRequestHandler):
    def handle(self):
        while length := self.rfile.read(2):
            answer = self.server.internet.answer(self.rfile.read(int.from_bytes(length)))
            self.wfile.write(len(answer).to_bytes(2) + answer)


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        message, listener = self.request
        listener.sendto(message, self.client_address)


class BothFamilies(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self):
        """`HTTPServer`'s would ask a resolver for this machine's name."""
        socketserver.TCPServer.server_bind(self)


class Site(BaseHTTPRequestHandler):
    """Answers with the address that it was reached at, and the request's body."""

    def do_GET(self):
        address = self.connection.getsockname()[0].removeprefix("::ffff:")
        self.server.internet.visits.append(address)
        body = address.encode() + self.rfile.read(int(self.headers["content-length"] or 0))
        self.send_response_only(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET
