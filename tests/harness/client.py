"""MCP clients of both eras over plain HTTP, which hide nothing of what is sent and received."""

import contextlib
import itertools
import json
import queue
import socket
import threading

import httpx

from harness import transcript
from harness.stack import bearer, web

MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"


class Stream:
    """A reply, read in the background. `last_id` is that of the last event taken."""

    def __init__(self, reply):
        self.reply, self.status, self.last_id, self.events = reply, reply.status_code, None, queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with contextlib.suppress(httpx.HTTPError, OSError), contextlib.closing(self.reply):
            if self.status != 202 and self.reply.headers.get("content-type") == "application/json":
                self.events.put((None, json.loads(self.reply.read())))
            elif self.status == 200:
                fields = {}
                for line in self.reply.iter_lines():
                    name, _, value = line.partition(": ")
                    fields[name] = value
                    if not line and fields.get("data"):
                        self.events.put((fields.get("id"), json.loads(fields.pop("data"))))
        self.events.put((None, None))

    def next(self):
        """The next message, or None at the end."""
        id, message = self.events.get(timeout=60)
        transcript.record(f"received from {self.reply.url.path}, status {self.status}", message)
        self.last_id = id or self.last_id
        return message

    def until(self, method):
        while (message := self.next()).get("method") != method:
            pass
        return message

    def rest(self):
        return list(iter(self.next, None))

    def hang_up(self):
        self.reply.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def value(response):
    """What one of the puppet's tools returned."""
    assert "result" in response, response
    return json.loads(response["result"]["content"][0]["text"])


class Client:
    def __init__(self, url, token, capabilities=None, name="test"):
        self.info = {"name": name, "version": "1"}
        self.url, self.capabilities, self.ids = url, capabilities or {}, itertools.count()
        self.headers = {**bearer(token), "Accept": "application/json, text/event-stream"}

    def http(self, verb, headers=None, **body):
        request = web.build_request(verb, self.url, headers={**self.headers, **(headers or {})}, **body)
        transcript.record(f"{verb} {request.url.path}", body.get("json", body))
        return Stream(web.send(request, stream=True))

    def post(self, headers=None, **message):
        return self.http("POST", headers, json={"jsonrpc": "2.0", **message})

    def start(self, method, params=None, id=None, headers=None):
        id = next(self.ids) if id is None else id
        return self.post(headers, id=id, method=method, params=params or {})

    def request(self, method, **params):
        return self.start(method, params).rest()[-1]

    def start_call(self, tool, /, id=None, progress=None, **arguments):
        meta = {} if progress is None else {"_meta": {"progressToken": progress}}
        return self.start("tools/call", {"name": tool, "arguments": arguments, **meta}, id)

    def call(self, tool, /, **arguments):
        return self.start_call(tool, **arguments).rest()[-1]

    def names(self, list="tools"):
        return [item["name"] for item in self.request(f"{list}/list")["result"][list]]

    def seen(self, method):
        """The messages with this method that the puppet has received."""
        return [
            message for message in value(self.call("seen"))["messages"] if message.get("method") == method
        ]


class Legacy(Client):
    def __init__(self, url, token, capabilities=None, version="2025-11-25", name="test"):
        super().__init__(url, token, capabilities, name)
        opening = self.start(
            "initialize",
            {"protocolVersion": version, "capabilities": self.capabilities, "clientInfo": self.info},
        )
        self.greeting = opening.next()
        if session := opening.reply.headers.get("mcp-session-id"):
            self.headers |= {"Mcp-Session-Id": session, "MCP-Protocol-Version": version}
            assert self.post(method="notifications/initialized").status == 202

    def listen(self, *uris):
        stream = self.http("GET")
        for uri in uris:
            assert self.request("resources/subscribe", uri=uri).get("result") == {}
        return stream

    def resume(self, stream):
        return self.http("GET", {"Last-Event-ID": stream.last_id})

    def cancel(self, stream, id):
        assert self.post(method="notifications/cancelled", params={"requestId": id}).status == 202

    def call_answering(self, tool, answer, **arguments):
        """Calls a tool that asks one thing. Returns the question and the response."""
        stream = self.start_call(tool, **arguments)
        question = stream.next()
        assert self.post(id=question["id"], result=answer).status == 202
        return question, stream.rest()[-1]


class Modern(Client):
    def start(self, method, params=None, id=None, headers=None):
        params = params or {}
        meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": self.capabilities}
        meta[META + "clientInfo"] = self.info
        name = params.get("name") or params.get("uri") or params.get("taskId")
        repeated = {
            "MCP-Protocol-Version": MODERN,
            "Mcp-Method": method,
            **({"Mcp-Name": name} if name else {}),
        }
        params = {**params, "_meta": {**meta, **params.get("_meta", {})}}
        return super().start(method, params, id, {**repeated, **(headers or {})})

    def listen(self, *uris):
        lists = {f"{list}ListChanged": True for list in ["tools", "prompts", "resources"]}
        stream = self.start(
            "subscriptions/listen", {"notifications": {**lists, "resourceSubscriptions": uris}}
        )
        accepted = stream.next()["params"]["notifications"]
        assert sorted(accepted.get("resourceSubscriptions", [])) == sorted(uris)
        return stream

    def cancel(self, stream, id):
        stream.hang_up()

    def call_answering(self, tool, answer, **arguments):
        asked = self.call(tool, **arguments)["result"]
        assert asked["resultType"] == "input_required"
        [(key, question)] = asked["inputRequests"].items()
        retry = {"inputResponses": {key: answer}, "requestState": asked["requestState"]}
        return question, self.request("tools/call", name=tool, arguments=arguments, **retry)
