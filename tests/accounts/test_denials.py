"""A denial reaches the client whose call failed of it, and the server's page."""

from accounts.people import signed_in
from harness import REPO, wait_for
from harness.client import Legacy
from harness.stack import Gateway
from harness.world import World


def test_a_failed_call_and_the_page_name_the_grant_until_it_is_given(broker):
    world = World(broker, Gateway(broker, "--auto-approve"))
    file = broker.top / "<b>notes"
    file.write_text("the text")
    world.python("s", REPO / "tests/ctl/probe.py")
    world.ready("s")
    alice, client = signed_in(world.gateway, "alice"), world.client(Legacy, "s")
    page = alice.server_path("s")

    def texts(**arguments):
        return [item["text"] for item in client.call("report", **arguments)["result"]["content"]]

    for _ in range(5):
        assert texts(path=str(file), must_read=True)[1].endswith(f"broker ctl server grant s --read '{file}'")
    # A call that succeeds in spite of a denial is left as it is.
    assert len(texts(path=str(file))) == 1
    shown = alice.get(page).text
    assert "Denied by its sandbox" in shown and "&lt;b&gt;notes" in shown and "<b>notes" not in shown

    broker.run("ctl", "server", "grant", "s", "--read", file)
    wait_for(lambda: "Denied by its sandbox" not in alice.get(page).text)
    world.ready("s")
    assert "the text" in texts(path=str(file), must_read=True)[0]
