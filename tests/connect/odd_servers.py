"""Servers and providers with habits that are seen in the wild. Each is a `Provider` with one change.

`upset` is what happens to it between a client's first call and its second.
"""

import gzip
import json
import queue
import zlib

from connect.peers import event, result
from connect.provider import Provider


class Odd(Provider):
    # How often the user has to log in.
    logins = 1

    def upset(self):
        """Ends the access tokens, so that the client has to refresh."""
        self.access.clear()


class GrantsOnlyRegisteredScopes(Odd):
    def route(self, request):
        if request.path == "/register":
            self.registered = request.json.get("scope", "").split()
            return 201, {**request.json, "client_id": "registered"}
        if request.path == "/authorize":
            self.denies = not set(request.form.get("scope", "").split()) <= set(self.registered)
        return super().route(request)


class RefusesScopesAtRegistration(Odd):
    def route(self, request):
        if request.path == "/register" and "scope" in request.json:
            return 400, {"error": "invalid_client_metadata"}
        return super().route(request)


class NeedsScopeAtRefresh(Odd):
    def token(self, form):
        if form["grant_type"] == "refresh_token" and "scope" not in form:
            return 400, {"error": "invalid_request"}
        return super().token(form)


class RefusesScopeAtRefresh(Odd):
    def token(self, form):
        if form["grant_type"] == "refresh_token" and "scope" in form:
            return 400, {"error": "invalid_request"}
        return super().token(form)


class QuotesNumbers(Odd):
    def token(self, form):
        status, body = super().token(form)
        return status, {**body, "expires_in": "3600"}


class Gzips(Odd):
    encoding, compress = "gzip", staticmethod(gzip.compress)

    def route(self, request):
        status, body, headers = (*super().route(request), {})[:3]
        if isinstance(body, dict):
            body = self.compress(json.dumps(body).encode())
            headers = {**headers, "content-encoding": self.encoding}
        return status, body, headers


class Deflates(Gzips):
    encoding, compress = "deflate", staticmethod(zlib.compress)


class KeepsSessionsByCookie(Odd):
    def route(self, request):
        if request.headers["mcp-session-id"] and request.headers["cookie"] != "node=1":
            return 404, b""
        status, body, headers = (*super().route(request), {})[:3]
        return status, body, {**headers, "set-cookie": "node=1; Path=/"}


class LosesSessionsInPlainText(Odd):
    refusal = b"Bad Request: No valid session ID provided"

    def upset(self):
        self.mcp.sessions.clear()

    def route(self, request):
        reply = super().route(request)
        is_lost = request.path == "/mcp" and reply[0] == 404
        return (400, self.refusal, {"content-type": "text/plain"}) if is_lost else reply


class LosesSessionsWithoutAWord(LosesSessionsInPlainText):
    refusal = b""


class OpensItsStreamForAPost(Odd):
    """It speaks HTTP+SSE, and needs no login."""

    logins = 0

    def __init__(self, serve):
        self.streams = []
        super().__init__(serve)

    def route(self, request):
        if request.path == "/mcp":
            return self.stream()
        if not request.path.startswith("/messages/"):
            return 404, b""
        if "id" in request.json:
            info = {"name": "odd", "version": "1"}
            answer = result(request, protocolVersion="2024-11-05", capabilities={}, serverInfo=info)
            self.streams[int(request.path.removeprefix("/messages/"))].put(answer)
        return 202, b""

    def stream(self):
        self.streams.append(answers := queue.Queue())
        yield f"event: endpoint\ndata: /messages/{self.streams.index(answers)}\n\n"
        while True:
            yield event(answers.get())


class ForgetsItsClient(Odd):
    logins, refusal = 2, (401, {"error": "invalid_client"})

    def upset(self):
        self.access.clear()
        self.forgotten = self.client

    def route(self, request):
        if request.path == "/register":
            self.client = f"client-{next(self.serial)}"
            return 201, {**request.json, "client_id": self.client}
        if request.form.get("client_id", "") == getattr(self, "forgotten", None):
            return self.refusal
        return super().route(request)


class ForgetsItsClientInItsOwnWords(ForgetsItsClient):
    refusal = 422, {"message": "unknown client"}


ALL = [
    GrantsOnlyRegisteredScopes,
    RefusesScopesAtRegistration,
    NeedsScopeAtRefresh,
    RefusesScopeAtRefresh,
    QuotesNumbers,
    Gzips,
    Deflates,
    KeepsSessionsByCookie,
    LosesSessionsInPlainText,
    LosesSessionsWithoutAWord,
    OpensItsStreamForAPost,
    ForgetsItsClient,
    ForgetsItsClientInItsOwnWords,
]
