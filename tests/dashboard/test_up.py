"""Under `broker up`, a page does what it says or doesn't offer it."""

import json
import re
import shutil
from pathlib import Path

from harness import TOOLS, open_folder, wait_for
from harness.client import Legacy, value
from harness.world import PYTHON


def test_the_page_offers_only_what_lasts_and_a_value_never_stops_a_later_run(broker, page, inspect):
    programs = broker.enter_context(open_folder())
    script = shutil.copy(Path(__file__).with_name("server.py"), programs)
    server = ["--read", programs, "--read", TOOLS / "conda", "--no-network", "--", PYTHON, script]
    broker.run("ctl", "server", "add", "kept", *server)
    url = f"http://127.0.0.1:{broker.reserve_port()}"

    def start(*options):
        said = broker.top / f"up{len(options)}.out"
        process = broker.start("up", "--listen", url[7:], "--name", "mine", *options, *server, log=said)
        link = wait_for(lambda: re.search(r"http\S+/link\S+", said.read_text()), 60)[0]
        page.open(link)
        page.press("Sign in as local")
        return process

    def key():
        token = next(broker.top.rglob("client-token")).read_text().strip()
        return value(Legacy(f"{url}/mcp/mine", token).call("report"))["key"]

    first = start("--allow-value", "KEY")
    page.press("mine")
    page.fill("Value of KEY", "planted")
    page.press("Send KEY")
    assert key() == "planted"
    first.terminate()
    first.wait(60)

    start()
    assert key() is None
    assert json.loads(broker.run("ctl", "server", "pending", "--json").stdout) == []
    for name, advice in [("kept", "broker ctl server remove kept"), ("mine", "ends with it")]:
        page.press("Servers")
        page.press(name)
        page.see(advice)
        assert not any(page.has(button) for button in ["Edit", "Disable", "Remove"])
    page.see("broker up YOUR_OPTIONS --allow-value NAME -- COMMAND")
    assert page.all("[type=password]") == []
    inspect("up-server")

    # Nor does the gateway take those forms from elsewhere.
    post = """(path, fields) => fetch(path, { method: "POST", body: new URLSearchParams(
        { ...fields, csrf: document.querySelector("[name=csrf]").value }) }).then((reply) => reply.status)"""
    mine = page.url()
    for path, fields in [
        (f"{mine}/remove", {}),
        (f"{mine}/enabled", {"enabled": "false"}),
        (f"{mine}/edit", {"command": "cat"}),
        (f"{mine}/values", {"name": "OTHER", "value": "x"}),
        ("/servers/new", {"device": "local", "name": "new", "command": "cat"}),
    ]:
        assert page.evaluate(f"({post})({json.dumps(path)}, {json.dumps(fields)})") == 400, path

    page.press("Unset KEY")
    page.see("The device has deleted that value")
    page.press("Devices")
    assert not page.has("Remove")
    page.press("Servers")
    page.press("Add server")
    page.see("Add it in a terminal")
    broker.run("ctl", "server", "add", "later", *server)
    page.press("Servers")
    page.see("later")
