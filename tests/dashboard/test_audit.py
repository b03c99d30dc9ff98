"""Finding things in the audit trail."""

import contextlib
import datetime
import json

import pytest

from accounts.people import audit
from dashboard.sites import Owner
from harness import wait_for
from harness.client import Modern

DAY = 86_400_000_000
# More than two pages, and too few of each to share an entry.
CALLS = [f"{server}_{tool}" for tool in ["search", "erase", "report"] for server in ["mail", "notes"]] * 19


@pytest.fixture(scope="module")
def busy(site):
    """A member who has made CALLS, then one to `files/release` and one that was denied."""
    with contextlib.ExitStack() as stack:
        owner = Owner(stack, site).serve("mail", "notes")
        client = Modern(f"{site.gateway.url}/mcp", owner.token)
        for tool in [*CALLS, "notes_files_release", "notes_unknown"]:
            client.call(tool)
        wait_for(lambda: len(audit(site.gateway, "tools/call")) == len(CALLS) + 2)
        yield owner


@pytest.fixture
def search(site, busy, page):
    """Fills in the form as an admin, and returns the totals."""
    site.sign_in(page, site.add_user("--admin"))

    def search(**fields):
        page.press("Audit")
        for label, text in fields.items():
            label = f"{label} (UTC)" if label in ["From", "To"] else label
            (page.choose if label in ["Show", "User", "Server", "Outcome"] else page.fill)(label, text)
        page.press("Search")
        return [int(figure) for figure in page.all("#totals strong")]

    return search


def test_filters_narrow_the_entries_their_totals_and_the_export(site, busy, page, search):
    assert search(Show="Calls") == [len(CALLS) + 2, 1, 0]
    assert search(Show="Calls", User=busy.name, Server="mail") == [len(CALLS) // 2, 0, 0]
    assert set(page.all("td.where")) == {"mail\nlaptop"}
    page.download("Export", file := busy.broker.top / "export")
    assert [json.loads(line)["server"] for line in file.read_text().splitlines()] == ["mail"] * 57
    assert search(Outcome="denied") == [1, 1, 0]
    assert search(User=page.read(".me")) == [0, 0, 3] and len(page.all("tbody tr")) == 3


@pytest.mark.parametrize(
    ("name", "calls"), [("mail_erase", 19), ("mcp__broker__notes_search", 19), ("notes_files_release", 1)]
)
def test_a_tool_is_found_by_the_name_that_a_client_shows(search, name, calls):
    assert search(Words=name)[0] == calls


def test_paging_goes_both_ways(page, search):
    def shown():
        servers = [text.split()[0] for text in page.all("td.where")]
        return [f"{server}_{tool}" for server, tool in zip(servers, page.all("td.what code"), strict=True)]

    search(Show="Calls", Outcome="ok")
    pages = [shown()]
    assert not page.has("Newer")
    while page.has("Older"):
        page.press("Older")
        pages.append(shown())
    assert sum(pages, [])[::-1] == [*CALLS, "notes_files/release"] and len(pages) == 3
    for earlier in pages[-2::-1]:
        page.press("Newer")
        assert shown() == earlier
    assert not page.has("Newer")


def test_days_and_times_are_in_utc(site, page, search):
    site.admin("user", "add", "bygone")
    subject = "(SELECT id FROM audit_subjects WHERE search LIKE '% bygone %')"
    day = datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days=3)
    start = (day - datetime.date(1970, 1, 1)).days * DAY
    site.sql(f"UPDATE audit SET at = {start + DAY - 1} WHERE subject = {subject}")
    site.sql(f"UPDATE audit_days SET day = {start} WHERE subject = {subject}")
    site.sql(f"UPDATE audit_subjects SET last_at = {start + DAY - 1} WHERE id = {subject}")

    assert search(From=day, To=day) == [0, 0, 1]
    assert page.all("td.when") == [f"{day} 23:59:59 UTC"]
    after = day + datetime.timedelta(days=1)
    assert search(Words="bygone", From=after) == [0, 0, 0]
    assert search(From=after, To=day) == [] and "before the first day" in page.error("To (UTC)")
