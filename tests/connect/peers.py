"""Both ends of the bridge: a client on its stdio, and scripted HTTP servers on loopback."""

import contextlib
import itertools
import json
import re
import subprocess
import threading
import types
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import httpx

from harness import transcript, wait_for
from harness.background_server import BackgroundServer

GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
web = httpx.Client(trust_env=False, follow_redirects=True, verify=False, timeout=30)


class Bridge:
    """One `broker connect`. `lines` and `messages` are what it has written so far."""

    command = ("connect",)

    def __init__(self, broker, *args, env=None):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = broker.start(*self.command, *args, env=env, **pipes)
        self.lines, self.messages, self.log = [], [], ""
        self.ids = itertools.count(1000)
        self.readers = [threading.Thread(target=read, daemon=True) for read in (self._read, self._read_log)]
        for reader in self.readers:
            reader.start()

    def _read(self):
        for line in self.process.stdout:
            transcript.record("read from the bridge", line[:1000])
            self.lines.append(line.decode())
            self.messages.append(json.loads(line))

    def _read_log(self):
        for line in self.process.stderr:
            transcript.record("the bridge logged", line[:1000])
            self.log += line.decode()

    def write(self, data):
        transcript.record("sent to the bridge", data[:1000])
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        return message.get("id")

    def begin(self, tool, meta=None, **arguments):
        """Starts a call and returns its id."""
        params = {"name": tool, "arguments": arguments, **({"_meta": meta} if meta else {})}
        return self.send(id=next(self.ids), method="tools/call", params=params)

    def expect(self, **members):
        def found():
            return next(
                (m for m in self.messages if isinstance(m, dict) and members.items() <= m.items()), None
            )

        return wait_for(found, 40)

    def call(self, tool, meta=None, **arguments):
        return self.expect(id=self.begin(tool, meta, **arguments))

    def ask(self, method, **params):
        return self.expect(id=self.send(id=next(self.ids), method=method, params=params))

    def open(self, **greeting):
        answer = self.ask("initialize", **{**GREETING, **greeting})
        assert "result" in answer, (answer, self.log)
        self.send(method="notifications/initialized")
        return self

    def failure(self):
        """The message with which the handshake fails."""
        return self.ask("initialize", **GREETING)["error"]["message"]

    def close(self):
        self.process.stdin.close()
        status = self.process.wait(40)
        for reader in self.readers:
            reader.join()
        return status


class Server(BackgroundServer):
    """Answers with `route(request)`, and keeps every request in `seen`.

    A route returns (status, body[, headers]), or a generator of an event stream's text, or None to hang up.
    """

    request_queue_size = 128

    def __init__(self, route, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.route, self.seen = route, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.start()

    def handle_error(self, *_):
        with contextlib.suppress(ConnectionError):
            raise

    def requests(self, rpc=None, **fields):
        wanted = {**fields, **({"rpc": rpc} if rpc else {})}
        return [request for request in self.seen if wanted.items() <= vars(request).items()]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body, url = self.rfile.read(int(self.headers.get("content-length", 0))), urlsplit(self.path)
        message = json.loads(body) if body.startswith(b"{") else {}
        request = types.SimpleNamespace(verb=self.command, path=url.path, headers=self.headers, body=body)
        request.form = dict(parse_qsl(url.query if message or not body else body.decode()))
        request.json, request.rpc, request.socket = message, message.get("method"), self.connection
        self.server.seen.append(request)
        reply = self.server.route(request)
        self.close_connection = not isinstance(reply, tuple)
        if isinstance(reply, tuple):
            status, body, headers = (*reply, {})[:3]
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.head(status, {"content-type": "application/json", "content-length": len(body), **headers})
            self.wfile.write(body)
        elif reply is not None:
            self.head(200, {"content-type": "text/event-stream", "connection": "close"})
            for text in reply:
                self.wfile.write(text if isinstance(text, bytes) else text.encode())

    def head(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    do_GET = do_POST = do_DELETE = answer


def result(request, **members):
    return {"jsonrpc": "2.0", "id": request.json["id"], "result": members}


def event(message, id=None):
    return (f"id: {id}\n" if id else "") + f"data: {json.dumps(message)}\n\n"


class Legacy:
    """A route for a server of 2025 with sessions. `tools` are routes by name, and `stream` is its GET."""

    def __init__(self, stream=lambda _: (405, b""), **tools):
        self.tools = {"echo": lambda request: (200, result(request, **request.json["params"])), **tools}
        self.stream, self.sessions, self.serial = stream, set(), itertools.count(1)

    def __call__(self, request):
        if request.rpc == "initialize":
            self.sessions.add(session := f"s{next(self.serial)}")
            capabilities = {"tools": {}, "resources": {"subscribe": True}}
            info = {"name": "scripted", "version": "1"}
            greeting = result(
                request, protocolVersion="2025-06-18", capabilities=capabilities, serverInfo=info
            )
            return 200, greeting, {"mcp-session-id": session}
        if request.headers["mcp-session-id"] not in self.sessions:
            return (404 if request.headers["mcp-session-id"] else 400), b""
        if request.verb == "GET":
            return self.stream(request)
        if request.rpc == "tools/call":
            return self.tools[request.json["params"]["name"]](request)
        return (200, result(request)) if request.rpc and "id" in request.json else (202, b"")


def start_node(broker, node_dir, script, *args, env=None):
    """Starts a Node server that is held to loopback, and returns its origin."""
    log = broker.top / f"node-{len(broker.launched)}.log"
    command = ["node", "--import", node_dir / "connect/loopback.js", script, *args]
    process = broker.launch(command, env={"PORT": "0", **(env or {})}, log=log)

    def bound():
        assert process.poll() is None, log.read_text()
        return re.search(r"bound 127\.0\.0\.1 (\d+)\n", log.read_text())

    return f"http://127.0.0.1:{wait_for(bound, 60)[1]}"
