"""An OpenID Connect provider that hands out whatever ID token a test gives it."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness.sso import CLIENT_ID


def encoded(value):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def new_key():
    return rsa.generate_private_key(65537, 2048)


def signed(claims, key):
    text = f"{encoded({'alg': 'RS256', 'kid': 'only'})}.{encoded(claims)}"
    return f"{text}.{encoded(key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.answer(self.path)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class MockProvider(ThreadingHTTPServer):
    def __init__(self, broker):
        super().__init__(("127.0.0.1", 0), Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.key, self.user_info, self.is_down = new_key(), {}, False
        self.id_token = self.token_error = None
        threading.Thread(target=self.serve_forever, daemon=True).start()
        broker.callback(self.server_close)
        broker.callback(self.shutdown)

    def answer(self, path):
        if self.is_down:
            return 503, {}
        if path == "/token" and self.token_error:
            return 403, {"error": self.token_error}
        if path == "/token":
            tokens = {"access_token": "a", "token_type": "Bearer", "refresh_token": "the refresh token"}
            return 200, {**tokens, "id_token": self.id_token}
        if path == "/userinfo":
            return 200, self.user_info
        if path == "/keys":
            modulus = self.key.public_key().public_numbers().n.to_bytes(256)
            return 200, {"keys": [{"kty": "RSA", "kid": "only", "e": "AQAB", "n": encoded(modulus)}]}
        return 200, {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.issuer}/authorize",
            "token_endpoint": f"{self.issuer}/token",
            "userinfo_endpoint": f"{self.issuer}/userinfo",
            "jwks_uri": f"{self.issuer}/keys",
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256", "HS256", "none"],
        }

    def begin(self, visitor, subject):
        """Starts a sign-in. Returns its state, and the claims of an ID token that would be right for it."""
        query = dict(parse_qsl(urlsplit(visitor.get("/login/oidc").headers["location"]).query))
        now = int(time.time())
        claims = {"iss": self.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 600, "nonce": query["nonce"]}
        return query["state"], {**claims, "sub": subject, "preferred_username": subject, "groups": ["staff"]}

    def finish(self, visitor, state, id_token):
        self.id_token = id_token
        return visitor.get("/login/oidc/callback", state=state, code="any")
