"""`doctor --self-test` tells the truth: of a sandbox that holds, and of ones that hold less."""


def self_test(broker, **env):
    """The exit status, and the lines by their first word."""
    done = broker.run("ctl", "doctor", "--self-test", env=env, check=False)
    lines = {"ok": [], "FAIL": [], "note": []}
    for verdict, *words in map(str.split, done.stdout.splitlines()):
        lines.get(verdict, []).append(" ".join(words))
    return done.returncode, lines


def test_every_promise_holds_and_each_attempt_works_without_the_sandbox(broker, abi):
    status, lines = self_test(broker)
    assert (status, lines["FAIL"], len(lines["ok"])) == (0, [], 20)
    assert list(broker.home.iterdir()) == []


def test_it_shows_what_the_basic_sandbox_leaves_open(broker):
    status, lines = self_test(broker, BROKER_LANDLOCK_ABI="1")
    shortfall, *broken = lines["FAIL"]
    assert status == 1 and "Linux 5.19" in shortfall
    assert [line.removeprefix("basic server ").split(":")[0] for line in broken] == [
        "can't move a file there to another folder",
        "can change the mode of your other files",
        "can plant a git hook",
        "can connect to your services on loopback",
        "can signal your other processes",
    ]


def test_it_shows_what_tunneld_can_do_without_landlock(broker):
    status, lines = self_test(broker, BROKER_LANDLOCK_ABI="0", BROKER_WITHOUT_LANDLOCK="1")
    assert status == 1 and lines["FAIL"][1:] == [
        "tunneld can read your other files",
        "tunneld can read their arguments",
    ]
