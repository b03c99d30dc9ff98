"""Every form is safe to send twice."""

import json

import pytest

from accounts.people import PASSWORD, Login, Visitor, accepts, audit, hidden_fields, local
from dashboard.sites import App
from harness.client import Legacy, value


@pytest.fixture(params=["doubleClick", "pressThrice"])
def press(page, request):
    """A double click is stopped by the page's script, and the other way gets past that."""
    return getattr(page, request.param)


def times(site, user, action):
    return [entry["user"] for entry in audit(site.gateway, action)].count(user)


def test_the_forms_of_an_account_take_effect_once_and_report_success(site, page, press):
    admin = site.add_user("--admin")
    page.open(site.url + local(site.admin("user", "link", admin)))
    page.fill("New password", PASSWORD)
    press("Set password and sign in")
    page.press(admin)
    page.fill("Current password", PASSWORD)
    page.fill("New password", PASSWORD + "2")
    press("Set password")
    page.see("Your password is set")
    press("Sign out")
    page.fill("Name", admin)
    page.fill("Password", PASSWORD + "2")
    press("Sign in")
    assert [times(site, admin, action) for action in ["user.password", "user.sign_in"]] == [2, 2]

    page.press("People")
    page.fill("Who is it for?", "a colleague")
    press("Invite")
    link = page.read("#invitation code")
    page.reload()
    assert page.read("#invitation code") == link and times(site, admin, "user.invite") == 1
    page.forgetCookies()
    page.open(link)
    page.fill("Name", f"{admin}'s colleague")
    page.fill("Password", PASSWORD)
    press("Create account")
    assert page.read(".me") == f"{admin}'s colleague"


def test_the_forms_of_devices_servers_and_tokens_take_effect_once_and_report_success(site, page, press):
    admin = site.add_user("--admin")
    site.sign_in(page, admin)
    login = Login(site.url)
    page.open(f"{site.url}/device?code={login.code}")
    press("Confirm")
    page.see("Confirmed.")
    assert login.poll()["device_id"] == "laptop"

    page.open(f"{site.url}/servers/new")
    page.fill("Name", "notes")
    page.fill("Program", "cat")
    press("Add server")
    assert page.read("h1") == "notes"
    press("Remove")
    page.see("Add your first server")

    page.press("use a token")
    page.fill("Label", "editor")
    press("Create token")
    token = page.read("#token code")
    page.reload()
    assert page.read("#token code") == token and accepts(f"{site.url}/mcp", token)
    page.press("Done")
    press("Revoke editor")
    page.see("No tokens")
    for action in ["device.confirm", "server.add", "server.remove", "token.create", "token.revoke"]:
        assert times(site, admin, action) == 1, action


def test_a_consent_makes_one_grant_and_sends_one_code(site, page, callback, press):
    site.sign_in(page, user := site.add_user())
    app = App(site.url, callback)
    app.ask(page)
    press("Allow")
    if not callback.visits:
        page.see("You have answered this request")
        page.press(f"Return to 127.0.0.1:{callback.server_port}")
    assert len(callback.visits) == len(site.list("token", user)) == 1
    assert accepts(f"{site.url}/mcp", app.token())


def test_a_tool_runs_once_for_each_press_of_call(site, owner, page):
    owner.serve("notes", instances="shared").open(page, "notes")
    page.see("erase")
    page.press("Try erase")
    page.doubleClick("Call")
    assert page.read("#result") == "1"
    assert page.reload() == 409
    page.press("Go back")
    page.pressThrice("Call")
    page.see("sent before")
    page.press("Go back")
    page.slowDoubleClick("Call")
    # A page that has sent a form is about to be replaced.
    assert not page.evaluate("isLeaving()") and page.read("#result") == "3"
    assert value(owner.client(Legacy, "notes").call("erase")) == 4


def test_a_stored_reply_is_only_for_its_own_browser_and_only_for_a_while(site):
    user = site.add_user()
    visitor = Visitor(site.url).follow(site.admin("user", "link", user))
    form = {**hidden_fields(visitor.get("/clients/token")), "reach": "all"}
    token = visitor.post("/clients/token", **form).text.split("<code>")[1].split("<")[0]
    assert accepts(f"{site.url}/mcp", token) and token in visitor.post("/clients/token", **form).text
    stored = site.sql("SELECT * FROM submissions")
    assert stored and token not in stored and form["once"] not in stored

    other = Visitor(site.url).follow(site.admin("user", "link", user))
    assert other.post("/clients/token", **form).status_code == 403
    assert Visitor(site.url).post("/clients/token", **form).headers["location"].startswith("/login")
    site.sql("UPDATE submissions SET sent_at = sent_at - 600")
    late = visitor.post("/clients/token", **form)
    assert late.status_code == 409 and token not in late.text
    assert len(json.loads(site.admin("token", "list", "--json", "--user", user))) == 1
