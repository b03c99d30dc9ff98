"""An HTTP proxy that lets servers on loopback go by names such as https://gateway.example."""

import base64
import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler

from harness.background_server import BackgroundServer

USER_AND_PASSWORD = "proxy-user:sample-proxy-password"
AUTHORIZATION = f"Basic {base64.b64encode(USER_AND_PASSWORD.encode()).decode()}"


class NamingProxy(BackgroundServer):
    """Connects a client that asks for `NAME:443` to the port `ports[NAME]` of loopback, and to no other."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), ConnectHandler)
        self.ports = {}
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{USER_AND_PASSWORD}@{self.address}"
        self.start()


class ConnectHandler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        if self.headers["proxy-authorization"] != AUTHORIZATION:
            return self.send_error(407)
        try:
            port = self.server.ports[self.path.removesuffix(":443")]
            server = socket.create_connection(("127.0.0.1", port))
        except (KeyError, ConnectionError):
            return self.send_error(502)
        with server:
            self.send_response_only(200)
            self.end_headers()
            replies = threading.Thread(target=copy, args=[server, self.connection], daemon=True)
            replies.start()
            copy(self.connection, server)
            replies.join()


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
