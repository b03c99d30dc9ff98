"""A bare MCP client for `broker stdio`, which shows exactly what was on the wire."""

import itertools
import json
import os
import subprocess

from harness import ACCOUNT, IS_ROOT, transcript

# `broker stdio` refuses root, so a test that is root names an account.
USER = ["--user", ACCOUNT.pw_name] if IS_ROOT else []
# Popen options that start a program as that account.
AS_ACCOUNT = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []} if IS_ROOT else {}


def sh(*command, **options):
    """The output of a system program, to compare a tool's with."""
    options = {"env": {**os.environ, "LC_ALL": "C"}, "check": True, **options}
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options).stdout


def hand_over(folder):
    """Gives a tree to the account that the tools run as."""
    sh("chown", "-hR", f"{ACCOUNT.pw_uid}:{ACCOUNT.pw_gid}", folder)
    return folder


class Client:
    def __init__(self, process, log=None):
        self.process, self.log, self.ids = process, log, itertools.count(1)

    def write(self, data):
        transcript.record("sent to stdin", data[:1000])
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, params=None, **fields):
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}, **fields}
        self.write(json.dumps(message, default=str).encode() + b"\n")

    def receive(self):
        line = self.process.stdout.readline()
        transcript.record("read from stdout", line[:1000])
        assert line, self.log.read_text() if self.log else "the server ended"
        return json.loads(line)

    def request(self, method, params=None):
        self.send(method, params, id=(sent := next(self.ids)))
        answer = self.receive()
        assert answer["id"] == sent, answer
        return answer

    def begin(self, tool, call_id, /, **arguments):
        """Calls a tool without waiting for it."""
        self.send("tools/call", {"name": tool, "arguments": arguments}, id=call_id)

    def call(self, tool, /, **arguments):
        result = self.request("tools/call", {"name": tool, "arguments": arguments})["result"]
        assert not result["isError"], result
        return result

    def text(self, tool, /, **arguments):
        return self.call(tool, **arguments)["content"][0]["text"]

    def json(self, tool, /, **arguments):
        """The JSON form, which must agree with the structured content."""
        result = self.call(tool, output_format="json", **arguments)
        data, structured = json.loads(result["content"][0]["text"]), result["structuredContent"]
        structured.pop("note", None)
        assert structured == (data if isinstance(data, dict) else {"items": data})
        return data

    def refusal(self, tool, /, **arguments):
        result = self.request("tools/call", {"name": tool, "arguments": arguments})["result"]
        assert result["isError"], result
        return result["content"][0]["text"]

    def read(self, uri):
        answer = self.request("resources/read", {"uri": uri})
        assert "result" in answer, answer
        [item] = answer["result"]["contents"]
        assert item["uri"] == uri
        return json.loads(item["text"]) if item["mimeType"] == "application/json" else item["text"]

    def read_error(self, uri):
        return self.request("resources/read", {"uri": uri})["error"]["message"]
