"""Finding out what a server was denied, and lifting it."""

import json
import shlex


def closed_file(ctl, name):
    file = ctl.top / name
    ctl.folder(file.parent.name)
    file.write_text("the text")
    return file


def try_to_read(ctl, file):
    arguments = json.dumps({"path": str(file), "must_read": True})
    return ctl("server", "test", "p", "--call", "report", arguments, check=False)


def test_a_test_call_that_is_denied_prints_the_command_that_mends_it(ctl):
    file = closed_file(ctl, "my notes/it's")
    ctl("server", "add", "p", "--", *ctl.probe)
    # The second time it is no longer new to the log.
    for _ in range(2):
        done = try_to_read(ctl, file)
        assert done.returncode == 1 and "answered the call with an error" in done.stderr
        (denial,) = [line for line in done.stdout.splitlines() if line.startswith("Denied:")]
    assert "Denied" not in ctl("server", "test", "p", "--call", "report").stdout

    ctl(*shlex.split(denial.split("run on the device: broker ctl ")[1]))
    done = try_to_read(ctl, file)
    assert done.returncode == 0 and "the text" in done.stdout and "Denied" not in done.stdout


def test_a_test_call_with_a_wrong_tool_or_arguments_says_so(ctl):
    ctl("server", "add", "p", "--", *ctl.probe)
    assert "no tool reprot. It has: report" in ctl.fails("server", "test", "p", "--call", "reprot")
    for arguments in ["{path: 1}", "[]"]:
        assert "must be a JSON object" in ctl.fails("server", "test", "p", "--call", "report", arguments)


def test_the_owner_picks_from_what_was_denied_and_is_never_offered_brokers_files(ctl):
    note, key = closed_file(ctl, "notes/a"), closed_file(ctl, ".ssh/id")
    ctl("server", "add", "p", "--", *ctl.probe)
    (ctl.home / "policy.toml").chmod(0o644)
    for file in [note, key, ctl.home / "policy.toml"]:
        assert try_to_read(ctl, file).returncode == 1

    listed = ctl("server", "grant", "p", "--denied").stdout
    assert f"--read {note}\n" in listed and "policy.toml" not in listed and "read" not in ctl.rules()["p"]
    with ctl.at_terminal("server", "grant", "p", "--denied") as terminal:
        terminal.shows("Allow it?")
        assert "Take care" not in terminal.screen
        terminal.screen = ""
        terminal.type("y")
        terminal.shows("Allow it?")
        assert "keys or credentials" in terminal.screen
        terminal.type("")
        assert terminal.process.wait(30) == 0
    assert ctl.rules()["p"]["read"] == [str(note)]
    assert str(note) not in ctl("server", "grant", "p", "--denied").stdout
