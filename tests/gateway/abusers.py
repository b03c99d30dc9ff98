"""Callers that try to take more than their share of a gateway on loopback.

`abusers.py KIND PORT TOKEN` repeats one kind of abuse until it is ended, and prints a line for each round.
Its token's user must have a puppet named `puppet`.
"""

import collections
import contextlib
import functools
import http.client
import json
import os
import socket
import sys
import time

MIB = 1 << 20
PIECE = 64 << 10


def message(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def tool_call(name, **arguments):
    return message("tools/call", name=name, arguments=arguments)


def in_pieces(data):
    """On loopback, one large write would keep a processor in the kernel for milliseconds."""
    return (memoryview(data)[start : start + PIECE] for start in range(0, len(data), PIECE))


class Caller:
    """A client of revision 2025-03-26 on one connection, which costs far less than the harness's own."""

    def __init__(self, port, token, path="/mcp/puppet"):
        self.port, self.path = port, path
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        # Sockets that are kept open. The oldest is closed when another comes.
        self.held = collections.deque()

    def post(self, body):
        """Returns the status and the body of the reply."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {**self.headers, "Content-Length": len(body)}
        self.connection.request("POST", self.path, body if len(body) <= PIECE else in_pieces(body), headers)
        reply = self.connection.getresponse()
        if session := reply.headers["Mcp-Session-Id"]:
            self.headers["Mcp-Session-Id"] = session
        return reply.status, reply.read()

    def initialize(self, name="caller"):
        info = {"name": name, "version": "1"}
        return self.post(message("initialize", protocolVersion="2025-03-26", clientInfo=info))

    def head(self, verb, length):
        lines = [f"{verb} {self.path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
        lines += [f"{name}: {value}" for name, value in self.headers.items()]
        return "\r\n".join([*lines, "", ""]).encode()

    def hold(self, data, most):
        """Sends `data` on a new connection, and then neither sends nor reads any more."""
        self.held.append(socket.create_connection(("127.0.0.1", self.port), timeout=60))
        if len(self.held) > most:
            self.held.popleft().close()
        # The gateway may well close it first.
        with contextlib.suppress(ConnectionError):
            for piece in in_pieces(data):
                self.held[-1].sendall(piece)

    def let_go(self):
        while self.held:
            self.held.pop().close()


def idle_connections(caller):
    for _ in range(100):
        caller.hold(b"", 1100)
    time.sleep(0.2)


def unfinished_requests(caller):
    header = b"GET / HTTP/1.1\r\nHost: localhost\r\nX: "
    form = b"POST /oauth/token HTTP/1.1\r\nHost: localhost\r\nContent-Length: 250000\r\n\r\n"
    for start, size in [(header, 60_000), (header, 400_000), (form, 249_000)] * 10:
        caller.hold(start + b"x" * size, 1000)
    time.sleep(0.2)


def made_up_tokens(caller):
    caller.headers["Authorization"] = f"Bearer brk_{os.urandom(16).hex()}"
    assert caller.post(message("ping"))[0] == 401


def departed_clients(caller):
    for _ in range(200):
        caller.initialize()
        caller.hold(caller.head("GET", 0), 1)
        caller.held[0].recv(1)
    log = {
        "jsonrpc": "2.0",
        "method": "notifications/message",
        "params": {"level": "info", "data": "x" * 4000},
    }
    caller.let_go()
    caller.post(tool_call("say", line=json.dumps(log), times=1000))


@functools.cache
def batch_of_many_members():
    one = b'{"jsonrpc":"2.0","id":1,"method":"x","params":{' + b'"":0,' * 262_000 + b'"":0}}'
    return b"[" + b",".join([one] * 50) + b"]"


def refused_batches(caller):
    assert caller.post(batch_of_many_members())[0] in (413, 429)


@functools.cache
def third_of_an_upload(caller):
    return caller.head("POST", 60 * MIB) + b" " * (20 * MIB)


def stalled_uploads(caller):
    caller.hold(third_of_an_upload(caller), 40)
    time.sleep(0.2)


def unread_results(caller):
    if "Mcp-Session-Id" not in caller.headers:
        caller.initialize()
    body = json.dumps(tool_call("big", size=8 * MIB)).encode()
    caller.hold(caller.head("POST", len(body)) + body, 100)
    time.sleep(0.2)


def session_churn(caller):
    caller.initialize("x" * 2000)


def denied_calls(caller):
    """Its token must be limited to some tools."""
    if "Mcp-Session-Id" not in caller.headers:
        caller.initialize()
    caller.post([tool_call(os.urandom(100).hex()) for _ in range(500)])


def hoarded_connections(caller):
    for _ in range(100):
        caller.hold(caller.head("GET", 0), 1100)
    time.sleep(0.2)


KINDS = [
    idle_connections,
    unfinished_requests,
    made_up_tokens,
    departed_clients,
    refused_batches,
    stalled_uploads,
    unread_results,
    session_churn,
    denied_calls,
    hoarded_connections,
]

if __name__ == "__main__":
    name, port, token = sys.argv[1:]
    [kind] = [kind for kind in KINDS if kind.__name__ == name]
    caller = Caller(int(port), token)
    while True:
        try:
            kind(caller)
            print("round", flush=True)
        except (OSError, http.client.HTTPException):
            caller.connection.close()
