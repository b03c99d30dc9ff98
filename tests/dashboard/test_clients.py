"""Consenting to a client, and changing or ending what it may use."""

import json
import shlex

import pytest

from accounts.people import PASSWORD, accepts, audit, local
from dashboard.sites import App
from harness import wait_for
from harness.client import Legacy, Modern

CHANGED = "notifications/tools/list_changed"


def servers_of(client):
    return {name.split("_")[0] for name in client.names()}


def test_what_a_connected_client_may_use_can_be_changed(site, owner, page, callback):
    owner.serve("notes")
    app = App(site.url, callback)
    app.ask(page)
    page.press("Allow")
    page.open(f"{site.url}/clients")
    page.see("Hasn't finished signing in")
    assert "connected" not in page.read("main") and not page.has("Edit Notebook")
    client = Legacy(owner.endpoint(), app.token())
    page.see("last used just now")
    page.lose("Hasn't finished signing in")

    owner.serve("mail")
    assert servers_of(client) == {"notes"}
    held = client.start_call("notes_wait")
    stream = Modern(owner.endpoint(), client.headers["Authorization"].split()[1]).listen()
    page.press("Edit Notebook")
    assert page.ticked("server") == ["notes"]
    page.check("mail on laptop")
    page.uncheck("notes on laptop")
    page.press("Save")
    assert CHANGED in [message.get("method") for message in stream.rest()]
    wait_for(lambda: all(servers_of(client) == {"mail"} for _ in range(3)))
    assert "error" in client.call("notes_report")
    assert audit(site.gateway, owner.name, "token.change")[0]["limits"] == "mail"

    # The call that it began under the old limits runs on, and a revocation still finds it.
    page.press("Revoke Notebook")
    assert "was revoked" in held.rest()[-1]["error"]["message"]


def test_a_session_hears_of_new_limits_and_no_longer_listens_under_the_old(site, owner, page):
    owner.serve("notes")
    owner.puppet("mail", "legacy")
    owner.approve("mail")
    client = owner.ready("mail").client(Legacy, "mail")
    stream = client.listen("puppet://shared")
    page.open(f"{site.url}/clients")
    page.press("Edit token")
    page.check("These servers")
    page.check("Limit tools of mail")
    for tool in ["touch", "add"]:
        page.check(tool)
    page.press("Save")
    assert CHANGED in [message.get("method") for message in stream.rest()]
    wait_for(lambda: all("error" in client.call("echo") for _ in range(3)))
    stream = client.listen()
    client.call("touch", uri="puppet://shared")

    def first_news():
        client.call("add", name="new")
        return not stream.events.empty() and stream.next()

    assert wait_for(first_news)["method"] != "notifications/resources/updated"


def test_signing_in_again_remembers_the_choice_and_ends_the_earlier_grant(site, owner, page, callback):
    owner.serve("mail", "notes")
    first = App(site.url, callback)
    first.ask(page)
    page.uncheck("mail on laptop")
    page.check("Limit tools of notes")
    page.press("Allow")
    assert "at least one tool of notes" in page.read("fieldset .error")
    assert page.ticked("server") == ["notes"]
    assert {"search read-only", "erase destructive"} <= {
        " ".join(text.split()) for text in page.all(".tools:visible label")
    }
    page.click('[name="tool.notes"][value="search"]')
    page.enter()
    old = first.token()
    assert Legacy(owner.endpoint(), old).names() == ["notes_search"]

    # Having lost its tokens, it registers anew.
    second = App(site.url, callback)
    second.ask(page)
    assert (page.ticked("server"), page.ticked("tool.notes")) == (["notes"], ["search"])
    page.press("Allow")
    kept = second.token()
    assert Legacy(owner.endpoint(), kept).names() == ["notes_search"]
    wait_for(lambda: not accepts(owner.endpoint(), old))

    second.ask(page)
    page.uncheck("End that connection")
    page.press("Allow")
    assert accepts(owner.endpoint(), second.token()) and accepts(owner.endpoint(), kept)

    App(site.url, callback, "Another").ask(page)
    assert (page.ticked("server"), page.ticked("replace")) == (["mail", "notes"], [])


def test_consent_to_one_server_checks_its_name_and_offers_its_tools(site, owner, page, callback):
    owner.serve("notes")
    app = App(site.url, callback)
    assert app.ask(page, resource=owner.endpoint("ntoes")) == 400
    page.see("no server named ntoes")
    assert not page.has("Allow") and page.has("Use another account")

    app.ask(page, resource=owner.endpoint("notes"))
    page.check("Limit tools of notes")
    page.check("erase")
    page.press("Allow")
    client = Legacy(owner.endpoint("notes"), app.token())
    assert client.names() == ["erase"]

    # A limit outlasts an edit that is made while the server lists nothing.
    owner.device.stop()
    page.open(site.url)
    page.see("Device offline")
    page.press("Clients")
    page.press("Edit Notebook")
    page.see("not listed now")
    page.press("Save")
    page.see("notes (erase)")


@pytest.mark.parametrize("how", ["session ends", "cookie expires", "user switches"])
def test_signing_in_during_consent_returns_to_it(site, page, callback, how):
    first, second = site.add_user(), site.add_user()
    page.open(site.url + local(site.admin("user", "link", second)))
    page.fill("New password", PASSWORD)
    page.press("Set password and sign in")
    site.sign_in(page, first)
    app = App(site.url, callback)
    app.ask(page)
    if how == "session ends":
        site.sql("DELETE FROM sessions")
    elif how == "cookie expires":
        page.forgetCookies()
    page.press("Use another account" if how == "user switches" else "Allow")
    page.fill("Name", second.upper())
    page.fill("Password", PASSWORD)
    page.press("Sign in")
    page.see(f"asks to use your MCP servers as {second}")
    page.press("Allow")
    assert callback.visits[-1]["state"] == "a b&c" and app.token()
    assert [len(site.list("token", name)) for name in [first, second]] == [0, 1]


def test_an_admin_sees_and_revokes_a_colleagues_but_cannot_edit_them(site, page, callback):
    member, admin = site.add_user(), site.add_user("--admin")
    site.sign_in(page, member)
    app = App(site.url, callback)
    app.ask(page)
    page.press("Allow")
    tokens = [app.token(), site.admin("token", "create", "--user", member, "--label", "script")]
    assert all(accepts(f"{site.url}/mcp", token) for token in tokens)
    site.sign_in(page, admin)
    page.press("People")
    page.press(member)
    wait_for(lambda: page.read("main").count("last used just now") == 2)
    assert not page.has("Edit Notebook")
    page.press("Revoke Notebook")
    page.press("Revoke script")
    assert page.read("h1") == member
    wait_for(lambda: not any(accepts(f"{site.url}/mcp", token) for token in tokens))


def test_a_new_tokens_page_has_settings_that_work(site, owner, page):
    owner.serve("notes")
    page.open(f"{site.url}/clients/token")
    page.fill("Label", "editor")
    page.uncheck("notes on laptop")
    page.press("Create token")
    assert "at least one server" in page.read("fieldset .error") and page.entry("Label") == "editor"
    page.check("notes on laptop")
    page.check("Limit tools of notes")
    page.check("files/release")
    page.press("Create token")
    *_, url, _, header = shlex.split(page.read("#claude-code code"))
    cursor = json.loads(page.read("#cursor code"))["mcpServers"]["broker"]
    vs_code = json.loads(page.read("#vs-code code"))["servers"]["broker"]
    assert cursor == {"url": url, "headers": dict([header.split(": ")])}
    assert vs_code == {**cursor, "type": "http"}
    assert Legacy(url, header.split()[-1]).names() == ["notes_files_release"]
