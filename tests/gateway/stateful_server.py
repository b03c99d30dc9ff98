"""A stdio MCP server that, like most, assumes one client: `stateful_server.py FOLDER [QUIRK]...`.

It appends its process id to FOLDER/starts. It lists the tool `do`, and those named in FOLDER/tools when
it starts. `do` takes a list of `steps`, each a name of a function below and its arguments.
"""

import fcntl
import itertools
import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

FOLDER, QUIRKS = Path(sys.argv[1]), sys.argv[2:]
output, ids, answers = threading.Lock(), itertools.count(), {}
opening, notes, added = {}, [], []


class Failure(Exception):
    pass


def send(**message):
    with output:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def about():
    return {"pid": os.getpid(), "opening": opening, "notes": notes}


def note(text):
    notes.append(text)


def keep(name):
    """Saves a prompt in its home, which every later process there lists."""
    (Path.home() / f"prompt-{name}").touch()


def kept():
    return sorted(file.name.removeprefix("prompt-") for file in Path.home().glob("prompt-*"))


def home():
    return str(Path.home())


def look_in(folder):
    try:
        return os.listdir(folder)
    except OSError as error:
        return error.strerror


def log(text):
    send(method="notifications/message", params={"level": "error", "data": text})


def notify(method, params):
    send(method=method, params=params)


def complain(text):
    print(text, file=sys.stderr, flush=True)


def ask(method, params):
    id = f"ask-{next(ids)}"
    answer = answers[id] = queue.Queue()
    send(id=id, method=method, params=params)
    return answer.get()


def add_tool(name):
    added.append(name)
    send(method="notifications/tools/list_changed")


def fail(error):
    raise Failure(error)


def crash():
    os._exit(3)


def sleep(seconds):
    time.sleep(seconds)


def hold(name):
    """Says that it has begun, and waits for the file FOLDER/`name`."""
    log("holding")
    while not (FOLDER / name).exists():
        time.sleep(0.02)


def later(*steps):
    """Works on after the call has been answered."""
    threading.Thread(target=do, args=[steps], daemon=True).start()


def do(steps):
    return [globals()[name](*arguments) for name, *arguments in steps][-1]


def initialize(params):
    opening.update(params)
    has_new_capability = "form" in params["capabilities"].get("elicitation", {})
    if has_new_capability and "refuses-form" in QUIRKS:
        raise Failure({"code": -32603, "message": 'Unrecognized field "form"'})
    if has_new_capability and "dies-of-form" in QUIRKS:
        crash()
    if "quotes-key" in QUIRKS:
        raise Failure({"code": -32603, "message": f"the service rejects {os.environ['WORD']}"})
    capabilities = {"tools": {}, "prompts": {}, "logging": {}}
    if "no-resources" in QUIRKS or "resources" in QUIRKS:
        capabilities["resources"] = {}
    info = {"name": "stateful", "version": "1"}
    return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}


def answer(method, params):
    match method:
        case "initialize":
            return initialize(params)
        case "tools/list":
            conditional = ["sample"] if "sampling" in opening["capabilities"] and "adapts" in QUIRKS else []
            names = ["do", *conditional, *added]
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
            return {"tools": tools, **({"ttlMs": 300} if "expires" in QUIRKS else {})}
        case "prompts/list":
            return {"prompts": [{"name": name} for name in ["greet", *kept()]]}
        case "resources/list":
            names = [] if "no-resources" in QUIRKS else ["readme", *notes]
            return {"resources": [{"name": name, "uri": f"note:{name}"} for name in names]}
        case "resources/templates/list":
            return {"resourceTemplates": []}
        case "tools/call":
            steps = params.get("arguments", {}).get("steps", [["about"]])
            link = [{"type": "resource_link", "name": "r", "uri": "note:readme"}] * ("resources" in QUIRKS)
            return {"content": [{"type": "text", "text": json.dumps(do(steps))}, *link]}
    raise Failure({"code": -32601, "message": "no such method"})


def serve(message):
    try:
        send(id=message["id"], result=answer(message["method"], message.get("params", {})))
    except Failure as failure:
        send(id=message["id"], error=failure.args[0])


def install_once():
    """As npx does in its cache. A second process that finds the work half done can't run."""
    cache = FOLDER / "cache"
    if not cache.exists():
        cache.write_text("half")
        time.sleep(0.5)
        cache.write_text("whole")
    assert cache.read_text() == "whole"


if __name__ == "__main__":
    with (FOLDER / "starts").open("a") as starts:
        print(os.getpid(), file=starts)
    if "installs" in QUIRKS:
        install_once()
    if "locks" in QUIRKS:
        lock = (FOLDER / "lock").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    while (FOLDER / "pause").exists():
        time.sleep(0.02)
    if (FOLDER / "tools").exists():
        added += (FOLDER / "tools").read_text().split()
    for line in sys.stdin:
        message = json.loads(line)
        if "method" not in message:
            answers.pop(message["id"]).put(message)
        elif message["method"] == "tools/call":
            threading.Thread(target=serve, args=[message], daemon=True).start()
        elif "id" in message:
            serve(message)
