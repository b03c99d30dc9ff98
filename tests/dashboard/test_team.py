"""A team's first afternoon in a browser: from an empty gateway to a shared server and a catalog's."""

import re
import subprocess

from ctl.owner import Owner, call
from harness import Broker, wait_for
from harness.acme import Pebble
from harness.sso import Provider
from harness.stack import Gateway


def sign_in(page, provider, url, name):
    page.forgetCookies()
    page.open(url)
    page.press(provider.button)
    page.fill("Account", name)
    page.press("Continue")


def connect_device(stack, page, gateway, pebble):
    """Logs a new machine in as whoever is signed in on `page`, and starts its daemon."""
    machine = stack.enter_context(Broker(gateway.broker.program.parent))
    machine.env["BROKER_CA_FILE"] = str(pebble.trust)
    ctl = Owner(machine)
    command = ["ctl", "login", "--backend", gateway.url, "--no-open"]
    login = machine.start(*command, stdout=subprocess.PIPE, text=True)
    page.open(re.search(r"https://\S+", login.stdout.readline())[0])
    page.press("Confirm")
    login.communicate(timeout=60)
    assert login.returncode == 0
    ctl.start_daemon()
    ctl.connection_becomes("connected")
    return ctl


def new_token(page, url):
    page.open(f"{url}/clients/token")
    page.fill("Label", "editor")
    page.press("Create token")
    return re.search(r'Bearer ([^"\s]+)"', page.read("main"))[1]


def test_a_second_user_calls_a_shared_server_and_one_from_the_catalog(broker, stack, page):
    pebble = Pebble(broker, broker.reserve_port())
    provider = Provider(broker, url := pebble.public_url)
    provider.set("ann", groups=["admins"])
    provider.set("bob")
    options = [*pebble.options, *provider.options, "--no-passwords"]
    gateway = Gateway(broker, *options, port=pebble.port, public_url=url)

    sign_in(page, provider, url, "ann")
    build_box = connect_device(stack, page, gateway, pebble)
    build_box("server", "add", "builds", "--shareable", "--", *build_box.probe)
    page.open(url)
    if page.has("Approve"):
        page.press("Approve")
    page.press("builds")
    page.press("Share")
    page.fill("Share with", "everyone")
    page.press("Share")
    page.press("Catalog")
    page.press("Add entry")
    page.fill("Name", "wiki")
    page.fill("Program", "python3")
    page.fill("Arguments", build_box.probe[1])
    page.fill("Secrets", "WIKI_KEY")
    page.press("Save")
    anns_token = new_token(page, url)
    anns = wait_for(lambda: call(gateway, anns_token, "builds"), 60)

    sign_in(page, provider, url, "bob")
    token = new_token(page, url)
    assert gateway.servers(token) == {}
    page.open(url)
    page.press("Accept")
    bobs = wait_for(lambda: call(gateway, token, "ann--builds"), 60)
    assert bobs["pid"] != anns["pid"] and bobs["env"]["HOME"] != anns["env"]["HOME"]

    laptop = connect_device(stack, page, gateway, pebble)
    laptop("catalog", "add", "wiki", "--read", build_box.folder("code"), "--yes")
    laptop("server", "secret", "set", "wiki", "WIKI_KEY", input="bob's own key\n")
    # The server may have started without it, and is restarted once the daemon has noticed.
    own = wait_for(lambda: (seen := call(gateway, token, "wiki")) and "WIKI_KEY" in seen["env"] and seen, 60)
    assert own["env"]["WIKI_KEY"] == "bob's own key" and own["env"]["HOME"].startswith(str(laptop.top))
    assert list(gateway.servers(anns_token)) == ["builds"]

    sign_in(page, provider, url, "ann")

    def audited():
        page.open(f"{url}/audit?q=report")
        return [row for row in page.all("tbody tr") if "bob" in row and "builds" in row]

    wait_for(audited)
