"""A scripted backend on loopback, and `broker run` dialling it."""

import contextlib
import json
import queue
import threading

import psutil
from websockets.sync.server import serve

from harness import running, transcript, wait_for

KEY = "key-planted-7f3a91"


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, default=str, ensure_ascii=False)


def write_policy(broker, rules):
    tables = (
        f"[servers.{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in rule.items())
        for name, rule in rules.items()
    )
    draft = broker.home / "policy.draft"
    draft.write_text("\n".join(tables))
    draft.chmod(0o644)
    draft.replace(broker.home / "policy.toml")


class Tunnel:
    """One connection, as the backend sees it."""

    def __init__(self, connection):
        self.socket = connection
        self.hello = json.loads(self._receive(30))

    def _receive(self, seconds):
        text = self.socket.recv(seconds)
        transcript.record("the backend received", text)
        return text

    def _send(self, text):
        transcript.record("the backend sent", text)
        self.socket.send(text)

    def send(self, kind, **members):
        self._send(json.dumps({"type": kind, **members}))

    def want(self, *servers):
        self.send("desired_state_update", updated=servers)

    def call(self, server, message):
        text = message if isinstance(message, str) else json.dumps(message)
        self._send(f'{{"frame":{text},"server_id":"{server}","type":"mcp_frame"}}')

    def next_text(self, seconds=60):
        while (text := self._receive(seconds)) == '{"type":"ping"}':
            self.send("pong")
        return text

    def next(self, kind, seconds=60):
        """The very next frame, which must be of this type, or an error with this code."""
        frame = json.loads(self.next_text(seconds))
        assert kind in (frame["type"], frame.get("code")), str(frame)[:2000]
        return frame

    def started(self):
        result = self.next("server_spawn_result")
        assert result["ok"], result
        return result["server_id"]

    def failed(self):
        result = self.next("server_spawn_result")
        assert not result["ok"] and self.next("spawn_failed")["message"] == result["error"]
        return result["error"]

    def ask(self, server, message):
        self.call(server, message)
        return self.next("mcp_frame")["frame"]


class Daemon:
    """`broker run` in `broker`'s home, with the backend that it dials."""

    def __init__(self, broker, tls=None):
        self.broker, self.rules, self.status, self.attempts = broker, {}, None, 0
        self.sockets = queue.SimpleQueue()
        limits = {"max_size": None, "max_queue": None, "compression": None, "ping_interval": None}
        server = serve(self._keep, "127.0.0.1", 0, ssl=tls, process_request=self._admit, **limits)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # `shutdown` would wait for closing handshakes, which a daemon that a test has stopped never answers.
        broker.callback(server.socket.close)
        self.port = server.socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def _admit(self, connection, _request):
        self.attempts += 1
        return connection.respond(self.status, "") if self.status else None

    def _keep(self, connection):
        """Hands a connection to the test. The library closes it when this returns."""
        self.sockets.put(connection)
        connection.wait_closed()

    def allow(self, name, *command, **rule):
        """Adds a rule, and returns the server that matches it. A lone string is a shell script."""
        program, *args = map(str, ["/bin/sh", "-c", *command] if len(command) == 1 else command)
        self.rules[name] = {"command": program, "args": args, **rule}
        write_policy(self.broker, self.rules)
        return {"server_id": name, "name": name, "command": program, "args": args, "enabled": True}

    def launch(self, *args, env=None, **options):
        args = args or ["--backend", self.url, "--device-id", "laptop", "--api-key", KEY]
        self.process = self.broker.start("run", *args, env=env, **options)

    def accept(self, *servers):
        tunnel = Tunnel(self.sockets.get(timeout=60))
        tunnel.send("server_hello", protocol_version=2, servers=servers)
        return tunnel

    def serve(self, *servers, env=None):
        """Launches the daemon and waits until it has started these."""
        self.launch(env=env)
        tunnel = self.accept(*servers)
        assert {tunnel.started() for _ in servers} == {server["name"] for server in servers}
        return tunnel

    def family(self, name=None):
        found = []
        for process in [self.process, *self.process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] if running(process) and name in (None, process.name()) else []
        return found

    def one(self, name):
        (process,) = wait_for(lambda: self.family(name))
        return process

    def state(self, condition=bool):
        """Waits for a state.json that meets `condition`."""
        path = self.broker.home / "state.json"
        return wait_for(lambda: path.exists() and condition(now := json.loads(path.read_text())) and now)

    def log(self, name="daemon"):
        path = self.broker.home / "logs" / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def audit(self, name="audit"):
        return [json.loads(line) for line in self.log(name).splitlines()]


def all_end(processes):
    wait_for(lambda: not any(map(running, processes)))
