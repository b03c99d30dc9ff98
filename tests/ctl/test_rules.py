"""Commands that change the policy and the secrets, with no daemon and no backend."""

import random
import resource
import signal
import termios
import time

from harness import wait_for


def test_add_records_where_the_program_is_and_test_needs_no_path(ctl):
    program = ctl.folder("tools/bin") / "probe"
    program.write_text("#!/usr/bin/env python3\n" + open(ctl.probe[1]).read())
    program.chmod(0o755)
    work, path = ctl.folder("work"), {"PATH": f"{program.parent}:{ctl.broker.env['PATH']}"}
    options = ["--working-dir", "work", "--no-network", "-e", "PROBE_TEXT=Says \x1b[31mhello"]
    ctl("server", "add", "p", *options, "--", "probe", env=path)
    rule = ctl.rules()["p"]
    assert (rule["path"][0], rule["working_dir"], rule["network"]) == (str(program.parent), str(work), False)
    listed = ctl("server", "test", "p", env={"PATH": "/nonexistent"}).stdout
    assert listed.splitlines()[-1] == r"report  Says \u{1b}[31mhello"


def test_test_says_why_a_server_does_not_work(ctl):
    (ctl.folder("data") / "a").write_text("")
    ctl("server", "add", "dies", "--", "sh", "-c", f"cat '{ctl.top}/data/a'")
    assert "Permission denied" in ctl.fails("server", "test", "dies")
    ctl("server", "add", "mute", "--", "sleep", "600")
    assert "no answer in 1 s" in ctl.fails("server", "test", "mute", "--timeout", "1")


def test_bad_input_names_its_cause_and_changes_nothing(ctl):
    ctl("server", "add", "a", "--", "cat")
    ctl("server", "add", "a", "--", "cat")
    before = (ctl.home / "policy.toml").read_text()
    for args, cause in [
        (["add", "a", "--", "true"], "--replace"),
        (["add", "A", "--", "true"], "differs only in case"),
        (["add", "../b", "--", "cat"], "letters, digits"),
        (["add", "b", "--", "no-such-program"], "was not found"),
        (["add", "b", "--", "cat -u"], "separate words"),
        (["add", "b", "--read", "absent", "--", "cat"], "doesn't exist"),
        (["add", "b", "--write", ctl.home, "--", "cat"], "broker's own files"),
        (["add", "b", "--env", "UNSET", "--", "cat"], "not set"),
        (["grant", "b"], "no rule named b"),
        (["remove", "b"], "no server named b"),
        (["restart", "a"], "no daemon"),
        (["secret", "set", "a", "KEY", "pl4nted"], "prompt or stdin"),
        (["secret", "set", "a", "KEY=pl4nted"], "prompt or stdin"),
        (["secret", "set", "a", "KEY"], "no value"),
    ]:
        assert cause in ctl.fails("server", *args), args
    assert (ctl.home / "policy.toml").read_text() == before and "pl4nted" not in ctl.said

    (ctl.home / "policy.toml").write_text(before + "netwrok = false\n")
    assert "policy.toml:4: unknown field `netwrok`" in ctl.fails("server", "add", "b", "--", "cat")


def test_a_replaced_or_removed_rule_leaves_no_secret_behind(ctl):
    ctl("server", "add", "a", "--env", "MINE", "--", "cat", "--token", "one", env={"MINE": "two"})
    assert ctl.secrets() == {"a": {"TOKEN": "one", "MINE": "two"}}
    ctl("server", "add", "a", "--replace", "--", "cat")
    assert ctl.secrets() == {"a": {"MINE": "two"}}
    ctl("server", "remove", "a")
    assert (ctl.secrets(), ctl.rules()) == ({}, {})


def test_no_secret_variable_passes_to_another_program_unasked(ctl):
    ctl("server", "add", "a", "--env", "MINE", "--", "npx", "one", env={"MINE": "hush"})
    for command in [["npx", "two"], ["npx", "-p", "two", "one"], ["npx", "--odd", "two"], ["cat"]]:
        refused = ctl("server", "add", "a", "--replace", "--", *command, check=False)
        assert refused.returncode == 1 and "the secrecy of MINE" in refused.stdout
    ctl("server", "add", "a", "--replace", "--", "npx", "one", "--verbose")
    assert ctl.secrets() == {"a": {"MINE": "hush"}}


def test_a_subcommand_stays_one_beside_a_file_of_its_name(ctl):
    project = ctl.folder("project")
    for name in ["run", "server.py"]:
        (project / name).touch()
    ctl("server", "add", "a", "--", "uv", "run", "server.py", cwd=project)
    assert ctl.rules()["a"]["args"] == ["run", str(project / "server.py")]


def test_an_owners_own_placeholder_is_left_as_written(ctl):
    ctl("server", "add", "a", "--secret", "TOKEN", "--", "cat", "db://me:{TOKEN}@host", "--token", "other")
    assert ctl.rules()["a"]["args"] == ["db://me:{TOKEN}@host", "--token", "{TOKEN_2}"]
    assert "secret set a TOKEN" in ctl.fails("server", "test", "a")


def test_a_terminal_gets_questions_colour_and_no_echo_of_a_secret(ctl):
    notes = ctl.folder("notes")
    with ctl.at_terminal("server", "add", "a", "--", "cat", notes) as terminal:
        terminal.shows("[W/r/n]")
        terminal.type("r")
        assert terminal.process.wait(30) == 0
    assert ctl.rules()["a"]["read"] == [str(notes)] and "write" not in ctl.rules()["a"]

    with ctl.at_terminal("server", "secret", "set", "a", "KEY") as terminal:
        terminal.shows("KEY: ")
        wait_for(lambda: not termios.tcgetattr(terminal.descriptor)[3] & termios.ECHO)
        terminal.type("pl4nted")
        terminal.shows("Saved")
    assert ctl.secrets() == {"a": {"KEY": "pl4nted"}} and "pl4nted" not in terminal.screen

    with ctl.at_terminal("status") as terminal:
        terminal.shows("\x1b[31mnot running")
    assert "\x1b" not in ctl("status", check=False).stdout


def start_adding(ctl, name, **options):
    command = ["ctl", "server", "add", name, "--", "cat", "--token", f"for-{name}"]
    return ctl.broker.start(*command, **options)


def test_commands_at_once_lose_nothing(ctl):
    (ctl.home / "policy.toml").write_bytes("\ufeff# mine, é\r\n".encode("utf-16-le"))
    names = [f"s{number}" for number in range(12)]
    assert [process.wait(60) for process in [start_adding(ctl, name) for name in names]] == [0] * 12
    assert ctl.rules().keys() == set(names)
    assert ctl.secrets() == {name: {"TOKEN": f"for-{name}"} for name in names}
    assert (ctl.home / "policy.toml").read_text().startswith("# mine, é\n")


def test_a_writer_killed_at_any_point_leaves_every_file_whole(ctl):
    def check():
        rules = ctl.rules()
        assert (ctl.home / "policy.toml").read_text().startswith(comment) and "first" in rules
        assert all(ctl.secrets()[name] == {"TOKEN": f"for-{name}"} for name in rules)

    def limit(size):
        """The kernel kills a process that writes past this size, in the middle of that write."""
        limits = {resource.RLIMIT_FSIZE: size, resource.RLIMIT_CORE: 0}
        return lambda: [resource.setrlimit(kind, (value, value)) for kind, value in limits.items()]

    comment = "# mine\n" * 200
    (ctl.home / "policy.toml").write_text(comment)
    began = time.monotonic()
    assert start_adding(ctl, "first").wait(60) == 0
    duration, dice = time.monotonic() - began, random.Random(4)
    for size in [0, 1, 60, 700, 1400]:
        assert start_adding(ctl, f"cut{size}", preexec_fn=limit(size)).wait(60) == -signal.SIGXFSZ
        check()
    for number in range(20):
        process = start_adding(ctl, f"s{number}")
        time.sleep(dice.uniform(0, min(duration, 0.1)))
        process.kill()
        process.wait()
        check()
    assert start_adding(ctl, "last").wait(60) == 0

    login = 'backend_url = "https://backend.example"\napi_key = "k"\n'
    (ctl.home / "config.toml").write_text(login)
    assert ctl("logout", check=False, preexec_fn=limit(9)).returncode == -signal.SIGXFSZ
    assert (ctl.home / "config.toml").read_text() == login
