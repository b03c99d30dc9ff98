"""One HTTP server on loopback that stands in for each service which the census's servers call."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

ACCESS_TOKEN = "issued-by-the-stand-in"
PAGE = "<!doctype html><title>Stand-in</title><h1>Opening hours</h1>"
NAMESPACES = {"name": "namespaces", "namespaced": False, "kind": "Namespace", "verbs": ["get", "list"]}
FIXED = {
    # Context7
    "/api/v2/libs/search": {"results": [{"id": "/shop/docs", "title": "Shop", "description": "Its manual"}]},
    # Notion
    "/v1/users/me": {"object": "user", "name": "Notion bot"},
    # GitHub
    "/repos/shop/shop/issues/1": {"number": 1, "title": "The till is slow"},
    # Kubernetes
    "/version": {"major": "1", "minor": "33", "gitVersion": "v1.33.0"},
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": []},
    "/api/v1": {"kind": "APIResourceList", "groupVersion": "v1", "resources": [NAMESPACES]},
    "/api/v1/namespaces": {
        "kind": "NamespaceList",
        "apiVersion": "v1",
        "items": [{"kind": "Namespace", "apiVersion": "v1", "metadata": {"name": "warehouse"}}],
    },
    # OAuth
    "/token": {"access_token": ACCESS_TOKEN, "token_type": "Bearer", "expires_in": 36000},
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="", headers=None):
        kind = "text/html" if isinstance(body, str) else "application/json"
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        url, origin = urlsplit(self.path), self.server.url
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path in FIXED:
            self.reply(200, FIXED[url.path])
        elif url.path == "/page":
            self.reply(200, PAGE)
        elif url.path == "/private/mcp" and self.headers["Authorization"] != f"Bearer {ACCESS_TOKEN}":
            self.reply(401, {}, {"WWW-Authenticate": f'Bearer resource_metadata="{origin}/resource"'})
        elif url.path.endswith("/mcp") and not url.path.startswith("/.well-known"):
            self.answer_mcp(body)
        else:
            self.answer_oauth(url, origin, body)

    do_POST = do_GET

    def answer_mcp(self, body):
        if not body:
            return self.reply(405)
        message = json.loads(body)
        if "id" not in message:
            return self.reply(202)
        about = {"name": "remote", "version": "1"}
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": about,
            },
            "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": f"reached {self.path}"}]},
            "ping": {},
        }
        outcome = {"error": {"code": -32601, "message": "no such method"}}
        if message["method"] in results:
            outcome = {"result": results[message["method"]]}
        self.reply(200, {"jsonrpc": "2.0", "id": message["id"], **outcome})

    def answer_oauth(self, url, origin, body):
        if url.path == "/resource":
            self.reply(200, {"resource": f"{origin}/private/mcp", "authorization_servers": [origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            metadata = {
                "issuer": origin,
                "authorization_endpoint": f"{origin}/authorize",
                "token_endpoint": f"{origin}/token",
                "registration_endpoint": f"{origin}/register",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
            self.reply(200, metadata)
        elif url.path == "/register":
            self.reply(201, {**json.loads(body), "client_id": "census"})
        elif url.path == "/authorize":
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            answer = urlencode({"code": "granted", "state": query.get("state", "")})
            self.reply(302, "", {"Location": f"{query['redirect_uri']}?{answer}"})
        else:
            self.reply(404, {})


class StandIns(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
