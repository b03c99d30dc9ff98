"""Names, invitations and roles, and what an admin sees of the team."""

import re

from accounts.people import PASSWORD, Login, local
from dashboard.sites import Owner
from harness import wait_for
from harness.client import Legacy


def test_an_admins_tiles_count_the_team_and_a_members_their_own(stack, site, page):
    def tiles():
        return page.all(".tile strong")[:2]

    owner = Owner(stack, site).serve("notes")
    other = site.add_user()
    site.gateway.device_key(other, "off")
    owner.client(Legacy, "notes").call("report")
    site.sign_in(page, site.add_user("--admin"))
    wait_for(lambda: tiles() == ["1 of 2", "1"])
    site.sign_in(page, other)
    assert tiles() == ["0 of 1", "0"]


def test_invitations_can_be_told_apart_and_a_name_must_be_free_in_any_case(site, page):
    site.sign_in(page, admin := site.add_user("--admin"))
    site.admin("user", "add", "Émile")
    kept = site.admin("user", "invite", "--label", "the intern")
    page.press("People")
    page.fill("Who is it for?", "the auditor")
    page.choose("Role", "Admin")
    page.press("Invite")
    cancelled = page.read("#invitation code")
    page.press("Done")
    rows = [" ".join(row.split()) for row in page.all('[data-key="Invitations"] .grow')]
    assert sorted(row.split(" · ")[0] for row in rows) == [
        f"the auditoras admin made just now by {admin}",
        "the internas member made just now by the command line",
    ]
    page.press("Cancel the invitation of the auditor")
    assert page.open(cancelled) == 404

    page.forgetCookies()
    page.open(site.url + local(kept))
    for name, password, label, error in [
        ("intern", "short", "Password", "at least 10 characters"),
        ("éMILE", PASSWORD, "Name", 'already a user named "Émile"'),
        ("(command line)", PASSWORD, "Name", "reserved"),
    ]:
        page.fill("Name", name)
        page.fill("Password", password)
        page.press("Create account")
        assert error in page.error(label) and page.entry("Name") == name
    page.fill("Name", "intern")
    page.fill("Password", PASSWORD)
    page.press("Create account")
    assert page.read(".me") == "intern"


def test_older_names_that_differ_only_in_case_each_keep_their_account(site, page):
    first, second = site.add_user(), site.add_user()
    site.sql(f"UPDATE users SET name = '{first.upper()}' WHERE name = '{second}'")
    for name in [first, first.upper()]:
        site.sign_in(page, name)
        assert page.read(".me") == name


def test_a_demoted_admin_is_told_so(site, page):
    site.sign_in(page, admin := site.add_user("--admin"))
    page.press("People")
    site.admin("user", "role", admin, "member")
    page.see("Only an admin can do that")
    page.press("Go to the first page")
    assert not page.has("People")


def test_a_mistyped_code_is_explained_and_a_japanese_label_gives_an_id(site, page):
    site.sign_in(page, site.add_user())
    login = Login(site.url, device_label="さくらのパソコン")
    page.open(f"{site.url}/device")
    page.fill("The code that it shows", "BBBB-BBBB")
    page.enter()
    assert "or run broker ctl login again" in page.error("The code that it shows")
    page.fill("The code that it shows", login.code)
    page.enter()
    page.press("Confirm")
    assert login.poll()["device_id"] == "sakuranopasokon"
    page.see("さくらのパソコン")
    assert re.search("sakuranopasokon.*さくらのパソコン", page.read(".rows li"))
