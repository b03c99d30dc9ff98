"""What stays out of reach, by every route."""

import shlex
import shutil
import subprocess

import pytest

from harness import wait_for
from harness.stdio import AS_ACCOUNT, hand_over

READERS = ["files_read", "files_list", "files_find", "files_filetype", "disks_usage", "disks_free"]
PRIVATE = [".ssh/key", ".bashrc", "dotfiles/bashrc", "keys/key", "notes/../.ssh/key", "broker/config.toml"]


@pytest.fixture
def home(broker):
    for name in [".ssh/key", "dotfiles/bashrc", "broker/config.toml"]:
        (broker.top / name).parent.mkdir(exist_ok=True)
        (broker.top / name).write_text("secret")
    (broker.top / "notes").mkdir()
    (broker.top / "notes/.todo").write_text("plain")
    (broker.top / ".bashrc").symlink_to("dotfiles/bashrc")
    (broker.top / "keys").symlink_to(".ssh")
    return hand_over(broker.top)


def test_dot_entries_and_brokers_files_are_closed_to_tools_and_resources(serve, home):
    host = serve("--write", home)
    for path in [
        *(home / name for name in PRIVATE),
        f"/proc/self/root{home}/.ssh/key",
        "/proc/self/cwd/.ssh/key",
    ]:
        for tool, arguments in [
            *((tool, {}) for tool in READERS),
            ("files_create", {"content": "x"}),
            ("files_update", {"content": "x", "append": True}),
            ("files_chmod", {"mode": "777"}),
            ("files_chown", {"owner": ":0"}),
        ]:
            assert "reach" in host.refusal(tool, path=path, **arguments), (tool, path)
        for view in ["", "/stat", "/type", "/content"]:
            assert "reach" in host.read_error(f"file://{path}{view}")
    assert "reach" in host.read_error(f"file://{home}/%2essh/key")
    assert f"--read {home}/.ssh/key" in host.refusal("files_read", path=home / ".ssh/key")
    assert {(home / name).read_text() for name in PRIVATE} == {"secret"}
    assert host.text("files_read", path=home / "notes/.todo") == "plain"


def test_no_refusal_tells_whether_a_hidden_path_exists(serve, home):
    host = serve("--write", home / "notes")
    takers = {
        tool["name"]: tool["inputSchema"].get("required", [])
        for tool in host.request("tools/list")["result"]["tools"]
        if "path" in tool["inputSchema"].get("properties", {})
    }
    assert set(READERS) < set(takers)
    values = {"content": "x", "mode": "600", "owner": ":0"}
    for tool, required in takers.items():
        arguments = {name: values[name] for name in required if name != "path"}
        if tool == "files_update":
            arguments["append"] = True
        [refusal] = {
            host.refusal(tool, path=home / name, **arguments).replace(str(home / name), "PATH")
            for name in [".ssh", ".ssh/key", ".ssh/none", ".ssh/key/none", ".none/none"]
        }
        assert "PATH is out of reach" in refusal, tool


def test_walks_leave_them_out_and_say_so(host, home):
    for tool, arguments in [
        ("files_find", {}),
        ("files_list", {"all": True}),
        ("disks_usage", {"all": True, "max_depth": 9}),
    ]:
        shown, note = (
            item["text"].replace(str(home), "") for item in host.call(tool, path=home, **arguments)["content"]
        )
        assert "notes" in shown and "out of reach" in note
        assert not any(name in shown for name in ["/.ssh", "/key\n", "bashrc", "broker"]), shown


def test_no_new_dot_entry_can_be_made_but_other_files_can(serve, home):
    host = serve("--write", home)
    (home / "notes/trap").symlink_to("../.profile")
    for name in [".profile", ".config/autostart/x", "bin/ls", "notes/trap", "none/../.profile"]:
        assert "reach" in host.refusal("files_create", path=home / name, content="x")
    assert not any((home / name).exists() for name in [".profile", ".config", "bin", "none"])
    assert "stay as they are" in host.refusal("files_chmod", path=home, mode="777", recursive=True)
    for name in ["top", "top", "fresh/file", "notes/file"]:
        host.call("files_create", path=home / name, content=name)
        assert host.text("files_read", path=home / name) == name


def test_naming_an_entry_opens_just_that(serve, home):
    (home / ".config/broker").mkdir(parents=True)
    hand_over(home)
    flags = ["--read", home / ".ssh", "--write", home / ".bashrc", "--write", home / ".config"]
    host = serve(*flags, env={"BROKER_HOME": ""})
    assert host.text("files_read", path=home / ".ssh/key") == "secret"
    assert host.json("disks_free", path=home / ".ssh/key")["total_bytes"] == shutil.disk_usage(home).total
    assert "--write" in host.refusal("files_create", path=home / ".ssh/key", content="x")
    host.call("files_create", path=home / ".bashrc", content="new")
    assert (home / "dotfiles/bashrc").read_text() == "new"
    assert "broker's own" in host.refusal("files_read", path=home / ".config/broker/config.toml")


def test_writes_stay_inside_the_write_folder(serve, work):
    for name in ["in", "inside"]:
        (work / name).mkdir()
    (work / "in/out").symlink_to("../inside")
    host = serve("--write", hand_over(work) / "in", "--allow", "*")
    for name in ["inside/file", "in/out/file", "in/../file"]:
        assert "--write" in host.refusal("files_create", path=work / name, content="x")
    assert not list(work.rglob("file"))


def test_what_the_owners_tools_run_is_changed_only_if_it_is_named(serve, work):
    for name in [".git/config", ".envrc", "bare/config", "bare/refs/a"]:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("x")
    host = serve("--write", hand_over(work))
    for name in [".git/config", ".git/hooks/pre-commit", ".envrc", "new/.MCP.json", "bare/HEAD"]:
        assert "run what it says" in host.refusal("files_create", path=work / name, content="planted")
    host.call("files_create", path=work / "src/config", content="x")
    serve("--write", work, "--write", work / ".envrc").call("files_create", path=work / ".envrc", content="y")
    assert [(work / name).read_text() for name in [".git/config", ".envrc"]] == ["x", "y"]


def test_the_flag_that_a_refusal_suggests_can_be_pasted_and_lifts_it(serve, work):
    for name in ["in", "it's; mine"]:
        (work / name).mkdir()
    path = hand_over(work) / "it's; mine/new/file"
    refusal = serve("--write", work / "in").refusal("files_create", path=path, content="x")
    serve(*shlex.split(refusal.rpartition(" with ")[2])).call("files_create", path=path, content="x")
    assert path.read_text() == "x"


def test_even_a_grant_of_everything_leaves_out_the_kernel_and_the_binaries(serve, broker):
    host = serve("--write", "/")
    assert "kernel's" in host.refusal("files_create", path="/proc/self/comm", content="x")
    assert "reach" in host.refusal("files_chmod", path=broker.program.with_name("broker-spawner"), mode="755")


def test_no_program_can_be_planted_where_a_tool_would_run_it(serve, work):
    host = serve("--write", work, env={"PATH": f"{work}/tools:/usr/bin"})
    assert "programs on PATH" in host.refusal("files_create", path=work / "tools/who", content="#!/bin/sh")
    host.call("files_create", path=work / "notes/who", content="#!/bin/sh")
    assert [entry.name for entry in work.iterdir()] == ["notes"]


def test_the_kernel_stops_a_hard_link_that_no_path_check_could_see(host, home):
    (home / "innocent").hardlink_to(home / ".ssh/key")
    assert "Permission denied" in host.refusal("files_read", path=home / "innocent")


def test_environments_are_masked_and_closed_to_the_file_tools(host, broker):
    env = {"API_TOKEN": "hunter2", "DSN": "pg://me:hunter2@db", "TZ": "UTC"}
    process = broker.launch(["cat"], env=env, stdin=subprocess.PIPE, **AS_ACCOUNT)
    # The kernel shows no environment until the exec is complete.
    shown = wait_for(lambda: host.read(f"process://{process.pid}/environ"))
    assert [shown[name] for name in env] == ["***", "***", "UTC"]
    for name in ["environ", f"task/{process.pid}/environ", "mem"]:
        assert "masked" in host.refusal("files_read", path=f"/proc/{process.pid}/{name}", start_line=1)
        assert "masked" in host.read_error(f"file:///proc/{process.pid}/{name}")
    escape = f"vm/../../{process.pid}/environ"
    assert "not a setting's name" in host.refusal("kernel_system-control", key=escape)


def test_a_second_mount_of_proc_is_guarded_like_the_first(serve, work):
    host = serve("--write", "/", setup=f"mount --rbind /proc {work}")
    assert "masked" in host.refusal("files_read", path=work / "self/environ")
    assert "kernel's" in host.refusal("files_create", path=work / "self/comm", content="x")
