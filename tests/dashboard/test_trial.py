"""Trying a tool: the form that its schema gives, and its result."""

import base64
import contextlib
import io
import json
import wave

import httpx
import pytest

from accounts.people import Visitor, hidden_fields
from dashboard.sites import Owner
from harness import TOOLS, wait_for
from harness.client import Legacy

EVERYTHING = TOOLS / "node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
SCRIPT = '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>'


@pytest.fixture(scope="module")
def tester(site):
    with contextlib.ExitStack() as stack:
        owner = Owner(stack, site)
        owner.node("everything", EVERYTHING)
        owner.approve("everything")
        yield owner.serve("notes")


def try_tool(tester, page, server, tool):
    tester.site.sign_in(page, tester.name)
    tester.ready(server).open(page, server)
    page.see(tool)
    page.press(f"Try {tool}")


def answer_with(page, *content, **result):
    page.fill("Arguments, as JSON", json.dumps({"content": content, **result}))
    page.press("Call")


def encoded(data):
    return base64.b64encode(data).decode()


def test_a_real_servers_picture_is_shown_as_one(tester, page):
    try_tool(tester, page, "everything", "get-tiny-image")
    page.press("Call")
    assert page.evaluate("document.querySelector('#result img').naturalWidth") > 0
    assert len(page.read("#result")) < 200 and "Waiting" not in page.read("#outcome")


def test_the_form_is_built_from_the_schema_and_its_errors_say_where(tester, page):
    try_tool(tester, page, "notes", "search")
    assert [page.entry(label) for label in ["order", "limit", "exact"]] == ['"newest"', "10", ""]
    page.fill("query", "\ntwo\nlines")
    page.press("Call")
    plain = {"query": "\ntwo\nlines", "order": "newest", "limit": 10}
    assert json.loads(page.read("#result")) == plain

    page.fill("limit", "0")
    page.fill("end", "soon")
    page.press("Call")
    assert [page.error(label) for label in ["limit", "start", "end"]] == [
        "limit must be at least 1.",
        "range.start needs a value.",
        "range.end must be a number.",
    ]
    for label, text in [("limit", ""), ("start", "1.5"), ("end", ""), ("tags", "a b\nc")]:
        page.fill(label, text)
    page.choose("order", "oldest")
    page.choose("exact", "false")
    page.press("Call")
    more = {"order": "oldest", "tags": ["a b", "c"], "exact": False, "range": {"start": 1.5}}
    assert json.loads(page.read("#result")) == {"query": plain["query"], **more}

    page.press("Write JSON instead")
    page.fill("Arguments, as JSON", '{\n"query": }')
    page.press("Call")
    assert "line 2 column 10" in page.error("Arguments, as JSON")


def test_sounds_links_and_structure_are_shown_and_nothing_of_the_servers_runs(tester, page, inspect):
    sound = io.BytesIO()
    with wave.open(sound, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(16000))
    try_tool(tester, page, "notes", "answer")
    answer_with(
        page,
        {"type": "audio", "mimeType": "audio/wav", "data": encoded(sound.getvalue())},
        {"type": "resource_link", "name": "A page", "uri": "https://example.com/a"},
        {"type": "resource_link", "name": SCRIPT, "uri": "javascript:alert(1)"},
        {"type": "resource", "resource": {"uri": "file:///a.txt", "text": SCRIPT}},
        {"type": "image", "mimeType": "image/svg+xml", "data": encoded(SCRIPT.encode())},
        {"type": "image", "mimeType": "image/png", "data": '"><script>alert(1)</script>'},
        structuredContent={"z": 12345678901234567890123, "a": [True]},
    )
    wait_for(lambda: page.evaluate("document.querySelector('audio').duration") == 1)
    links = page.evaluate("[...document.querySelectorAll('#result a')].map((link) => link.href)")
    assert links == [
        "https://example.com/a",
        f"data:application/octet-stream;base64,{encoded(SCRIPT.encode())}",
    ]
    assert page.all("#result :is(img, svg, script)") == []
    inspect("result-of-every-kind")
    texts = page.all("#result pre")
    assert texts[0] == SCRIPT
    assert texts[-1] == '{\n  "z": 12345678901234567890123,\n  "a": [\n    true\n  ]\n}'


@pytest.mark.parametrize(
    ("block", "name", "content"),
    [
        ({"type": "text", "size": 50_000}, "result.txt", b"AAAA" * 50_000),
        ({"type": "image", "mimeType": "image/png", "size": 1 << 20}, "result.png", bytes(3 << 20)),
    ],
    ids=["text", "image"],
)
def test_a_large_result_can_be_downloaded_whole(tester, page, block, name, content):
    try_tool(tester, page, "notes", "answer")
    answer_with(page, block)
    assert len(page.read("#result")) < 101_000 and page.all("#result img") == []
    file = tester.broker.top / "download"
    assert page.download("Download", file) == name
    assert file.read_bytes() == content


def test_a_slow_tool_leaves_no_silence_that_a_proxy_would_end(site, tester):
    tester.serve("slow", instances="shared")
    visitor = Visitor(site.url).follow(site.admin("user", "link", tester.name))
    path = visitor.server_path("slow") + "/try"
    form = hidden_fields(visitor.get(path, tool="wait"))
    options = {"data": form, "headers": visitor.headers, "trust_env": False, "verify": False}
    with httpx.stream("POST", site.url + path, timeout=15, **options) as reply:
        pieces, text = reply.iter_text(), ""
        while not text.endswith("</p>\n"):
            text += next(pieces)
        assert "Waiting for the tool" in text and 'id="result"' not in text
        tester.client(Legacy, "slow").call("files/release")
        assert 'id="result"' in "".join(pieces)
