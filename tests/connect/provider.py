"""A scripted MCP server behind OAuth."""

import base64
import hashlib
import itertools
from urllib.parse import urlencode

from connect.peers import Legacy, result


class Provider:
    """An MCP server that is its own authorization server. A refresh token works once."""

    def __init__(self, serve):
        self.mcp = Legacy(admin=lambda request: (200, result(request)))
        self.access, self.refresh, self.serial = {}, {}, itertools.count()
        self.metadata, self.token_fault, self.denies, self.life = {}, (), False, 3600
        self.server = serve(self.route)
        self.origin, self.url = self.server.url, self.server.url + "/mcp"

    def grants(self, kind):
        return [r for r in self.server.requests(path="/token") if r.form["grant_type"] == kind]

    def route(self, request):
        match request.path:
            case "/.well-known/oauth-protected-resource/mcp":
                return 200, {"resource": self.url, "authorization_servers": [self.origin]}
            case "/.well-known/oauth-authorization-server":
                paths = {"authorization": "authorize", "token": "token", "registration": "register"}
                endpoints = {f"{name}_endpoint": f"{self.origin}/{path}" for name, path in paths.items()}
                known = {"issuer": self.origin, "code_challenge_methods_supported": ["S256"]}
                known["response_types_supported"] = ["code"]
                return 200, {**endpoints, **known, **self.metadata}
            case "/register":
                return 201, {"client_id": "registered", "redirect_uris": request.json["redirect_uris"]}
            case "/authorize":
                self.asked = request.form
                answer = {"error": "access_denied"} if self.denies else {"code": "c0de"}
                query = urlencode({**answer, "state": request.form["state"]})
                return 302, b"", {"location": f"{request.form['redirect_uri']}?{query}"}
            case "/token":
                return self.token(request.form) if self.token_fault == () else self.token_fault
        scopes = self.access.get((request.headers["authorization"] or "").removeprefix("Bearer "))
        if scopes is None:
            return 401, b"", {"www-authenticate": 'Bearer scope="read"'}
        if b'"admin"' in request.body and "admin" not in scopes:
            return 403, b"", {"www-authenticate": 'Bearer error="insufficient_scope", scope="admin"'}
        return self.mcp(request)

    def token(self, form):
        assert form["resource"] == self.url
        if form["grant_type"] == "authorization_code":
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            assert proof.decode().rstrip("=") == self.asked["code_challenge"]
            scopes = self.asked["scope"].split()
        elif (scopes := self.refresh.pop(form["refresh_token"], None)) is None:
            return 400, {"error": "invalid_grant"}
        access, refresh = (f"s3cret-{next(self.serial)}" for _ in range(2))
        self.access[access] = self.refresh[refresh] = scopes
        return 200, {
            "access_token": access,
            "refresh_token": refresh,
            "token_type": "Bearer",
            "expires_in": self.life,
        }
