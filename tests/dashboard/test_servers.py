"""Adding and changing a server, sending its values, and what its page says of it."""

import json
import re
import shlex

import pytest

from dashboard.sites import Owner
from harness import wait_for
from harness.client import Legacy, value
from harness.world import PYTHON


def report(owner, name):
    return value(owner.ready(name).client(Legacy, name).call("report"))


def approve_on_device(owner, name, *options):
    wait_for(lambda: json.loads(owner.ctl("server", "pending", "--json")), 60)
    shown = owner.broker.run("ctl", "server", "approve", name, *options, check=False)
    owner.ctl("server", "approve", name, *options, "--digest", re.search(r"--digest (\w+)", shown.stderr)[1])


def test_a_server_that_needs_a_key_gets_it_from_its_page(owner, page, inspect):
    owner.log_in()
    owner.ctl("server", "add", "weather", *owner.grants, "--", PYTHON, owner.script, "keyed")
    owner.approve("weather")
    owner.open(page, "weather")
    page.see("KEY is not set")
    assert re.search(r"(just now|ago), at 20\S+ \S+ UTC", page.read('[data-key="Last error"]'))
    page.see("The device takes no key")
    assert page.all("[type=password]") == []

    # The open page follows the rule.
    _, _, *command = shlex.split(page.read('[data-key="Values"] .copy code').replace("NAME", "KEY"))
    owner.ctl(*command)
    page.see("Not set")
    page.fill("Value of KEY", "planted")
    page.press("Send KEY")
    page.see("The device has stored it")
    page.see("Ready")
    assert report(owner, "weather")["key"] == "planted"
    assert page.read(".value .badge") == "Set" and "Last error" not in page.read("main")
    assert re.fullmatch(r"An earlier error .*, at 20\S+ \S+ UTC", page.read("details.card summary"))
    inspect("server-recovered")

    page.press("Unset KEY")
    page.see("Not set")
    page.see("Last error")


def test_a_value_is_not_called_sent_unless_the_device_has_it(site, owner, page):
    owner.device.add("notes", PYTHON, owner.script, read=owner.grants[1::2], remote_env=["KEY"])
    owner.approve("notes")
    owner.open(page, "notes")
    page.see("Not set")
    # The page is left as it was loaded.
    page.evaluate("window.refresh = async () => {}")
    page.fill("Value of KEY", "planted")
    owner.ctl("server", "grant", "notes", "--revoke-value", "KEY")
    owner.ctl("server", "grant", "notes", "--allow-value", "OTHER")
    wait_for(lambda: "OTHER" in page.evaluate("fetch(location.href).then((reply) => reply.text())"), 60)
    page.press("Send KEY")
    assert "doesn't admit KEY, so nothing was sent" in page.read("#value-error")
    page.see("broker ctl server grant notes --allow-value KEY")

    page.fill("Value of OTHER", "planted")
    owner.device.stop()
    site.gateway.reaches(owner.token, "notes", "offline")
    page.press("Send OTHER")
    assert "nothing was sent" in page.read("#value-error") and page.all(".notice.good") == []


def test_add_server_checks_its_input_and_a_placeholder_waits_for_its_value(site, owner, page):
    page.press("Add server")
    for label, text in [("Name", "my notes"), ("Program", f"{PYTHON} -u"), ("Arguments", "--key {TOKEN}")]:
        page.fill(label, text)
    mended = f"{owner.script}\n--key\n{{TOKEN}}"
    for label, error, text in [
        ("Name", "letters, digits and hyphens", "notes"),
        ("Program", "only the program", PYTHON),
        ("Arguments", "--key {TOKEN} would be one argument", mended),
    ]:
        page.press("Add server")
        assert error in page.error(label) and "`" not in page.read("main")
        page.fill(label, text)
    page.press("Add server")
    page.see("Refused by device")
    page.see("broker ctl server approve notes --allow-value TOKEN")
    assert page.all("[type=password]") == []

    approve_on_device(owner, "notes", *owner.grants)
    page.see("{TOKEN} has no value")
    page.fill("Value of {TOKEN}", "planted")
    page.press("Send {TOKEN}")
    assert report(owner, "notes")["args"] == ["--key", "planted"]

    page.press("Edit")
    assert page.entry("Arguments") == mended
    page.fill("Arguments", mended + "\n--more")
    page.press("Save")
    page.see("Refused by device")
    approve_on_device(owner, "notes")
    assert report(owner, "notes")["args"] == ["--key", "planted", "--more"]


def test_declining_asks_first_and_a_changed_server_keeps_its_command_and_keys(stack, site, page):
    member, admin = Owner(stack, site), site.add_user("--admin")
    member.device.add("notes", PYTHON, member.script, read=member.grants[1::2], remote_env=["KEY"])
    member.approve("notes")
    site.sign_in(page, member.name)
    member.open(page, "notes")
    page.fill("Value of KEY", "planted")
    page.press("Send KEY")
    page.press("Edit")
    page.fill("Arguments", "other.py")
    page.press("Save")
    page.see("Needs approval")

    site.sign_in(page, admin)
    page.see(f"In place of {PYTHON} {member.script}")
    assert "keeps its values" in page.pressAndCancel("Decline")
    assert [server["state"] for server in site.list("server", member.name)] == ["pending"]
    page.press("Decline")
    assert report(member, "notes") == {"args": [], "key": "planted"}

    site.gateway.request_server(member.device.key, "new", "cat")
    page.see("Waiting for your approval")
    assert "removes it" in page.pressAndCancel("Decline")
    page.press("Decline")
    assert [server["name"] for server in site.list("server", member.name)] == ["notes"]


def test_buttons_follow_the_state_and_an_update_keeps_the_focus_and_what_is_typed(site, owner, page):
    owner.device.add("notes", PYTHON, owner.script, read=owner.grants[1::2], remote_env=["KEY"])
    owner.open(page, "notes")
    page.fill("Value of KEY", "half typed")
    assert page.has("Approve") and not page.has("Disable")
    owner.approve("notes")
    page.see("6 tools")
    assert page.has("Disable") and not page.has("Approve")
    assert page.evaluate("document.activeElement.value") == "half typed"

    page.press("Servers")
    page.focus("notes")
    site.gateway.request_server(owner.device.key, "earlier", "cat")
    page.see("Waiting for your approval")
    page.enter()
    assert page.read("h1") == "notes"


def test_a_long_start_says_why(owner, page, inspect):
    owner.device.add("slow", PYTHON, owner.script, "mute", read=owner.grants[1::2])
    owner.approve("slow")
    owner.open(page, "slow")
    page.see("Why it is still starting")
    inspect("server-starting")
    _, _, *command = shlex.split(page.read('[data-key="Why it is still starting"] .copy code'))
    assert "Downloading" in owner.ctl(*command)


def test_an_offline_device_shows_when_it_was_last_seen(site, owner, page):
    page.press("Devices")
    page.see("Online")
    owner.device.stop()
    page.see("Offline")
    site.sql("UPDATE devices SET connected_at = connected_at - 3 * 86400, seen_at = connected_at - 7200")
    page.see("last seen 2 hours ago")


@pytest.mark.long
def test_a_connected_device_is_seen_every_minute(site, owner, page):
    page.press("Devices")
    page.see("Online")
    site.sql("UPDATE devices SET connected_at = connected_at - 3 * 86400, seen_at = NULL")
    long_ago = site.list("device", owner.name)
    wait_for(lambda: site.list("device", owner.name) != long_ago, 90)
    owner.device.stop()
    page.see("last seen just now")
