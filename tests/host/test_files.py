"""The file tools, against coreutils and findutils."""

import gzip
import os
import time

import pytest

from harness import ACCOUNT
from harness.stdio import AS_ACCOUNT, hand_over, sh


@pytest.fixture
def tree(work):
    sizes = {
        "a.txt": 5,
        "big.log": 300_000,
        ".dot": 1,
        "empty": 0,
        "sub/b.txt": 1025,
        "sub/deep/c.log": 70_000,
        "x y/é": 512,
    }
    for age, (name, size) in enumerate(sizes.items()):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("x" * size)
        os.utime(work / name, (time.time() - (age + 0.5) * 86400,) * 2)
    (work / "link").symlink_to("sub")
    (work / "sub/deep/twin").hardlink_to(work / "sub/deep/c.log")
    os.mkfifo(work / "pipe")
    (work / "a.txt").chmod(0o640)
    (work / "sub").chmod(0o1755)
    return hand_over(work)


@pytest.fixture
def writer(serve, work):
    return serve("--write", work)


def test_list_agrees_with_stat_and_ls(host, tree):
    rows = host.json("files_list", path=tree, all=True)
    for row in rows:
        keys = ["mode", "mode_octal", "links", "owner", "group", "uid", "gid", "size"]
        assert [str(row[key]) for key in keys] == sh(
            "stat", "-c", "%A %04a %h %U %G %u %g %s", tree / row["name"]
        ).split()
        assert row["modified"] == time.strftime(
            "%Y-%m-%dT%H:%M:%SZ", time.gmtime((tree / row["name"]).lstat().st_mtime)
        )
    assert [(row["type"], row["target"]) for row in rows if row["name"] == "link"] == [("symlink", "sub")]
    for arguments, flags in [
        ({}, "-1"),
        ({"all": True}, "-A"),
        ({"sort": "size"}, "-S"),
        ({"sort": "time", "reverse": True}, "-tr"),
    ]:
        assert [row["name"] for row in host.json("files_list", path=tree, **arguments)] == sh(
            "ls", flags, tree
        ).splitlines()
    assert host.text("files_list", path=tree, long=False, dirs_first=True).splitlines()[1:3] == ["sub", "x y"]
    assert "293.0K" in host.text("files_list", path=tree / "big.log", human_readable=True)
    assert host.json("files_list", path=tree, numeric_ids=True)[0]["owner"] == str(ACCOUNT.pw_uid)
    assert "usr" in [row["name"] for row in host.json("files_list", path="/")]
    assert "not an absolute path" in host.refusal("files_list", path="sub")
    assert "No such file" in host.refusal("files_list", path=tree / "none")


@pytest.mark.parametrize("tool", ["files_list", "files_find"])
def test_a_long_list_is_cut_and_says_how_to_get_the_rest(host, work, tool):
    for number in range(1200):
        (work / f"{number:04}").touch()
    only_files = {"type": "f"} if tool == "files_find" else {}
    first = host.call(tool, path=work, **only_files)
    assert "rows 1 to 1000 of 1200. Call again with offset=1000" in first["content"][1]["text"]
    rest = host.call(tool, path=work, offset=1000, **only_files)
    assert len(rest["content"]) == 1
    rows = first["structuredContent"]["items"] + rest["structuredContent"]["items"]
    assert [row.get("name", row.get("path"))[-4:] for row in rows] == sorted(os.listdir(work))


def test_read_agrees_with_sed_and_pages_through_a_file(host, work):
    path = work / "text"
    path.write_text("".join(f"línea {number} €\n" for number in range(1, 3001)))
    assert host.text("files_read", path=path, start_line=7, end_line=9, offset=3) == sh(
        "sed", "-n", "7,9p", path
    )
    assert host.text("files_read", path=path, start_line=2999, end_line=9999) == sh("tail", "-n2", path)
    assert host.text("files_read", path=path, offset=3, limit=5) == "nea 1"
    joined = ""
    while len((result := host.call("files_read", path=path, offset=len(joined.encode())))["content"]) == 2:
        joined += result["content"][0]["text"]
        assert f"offset={len(joined.encode())} " in result["content"][1]["text"]
    assert joined + result["content"][0]["text"] == path.read_text()
    assert host.text("files_read", path="/proc/version") == sh("cat", "/proc/version")
    assert "[WARNING: The file goes on" in host.read(path.as_uri())


def test_read_refuses_what_is_not_text(host, tree):
    for path, arguments, reason in [
        ("/bin/sh", {}, "binary"),
        ("/dev/zero", {}, "not a regular file"),
        (tree / "pipe", {}, "not a regular file"),
        (tree, {}, "files_list"),
        (tree / "a.txt", {"start_line": 3}, "past the end"),
        (tree / "a.txt", {"offset": 6}, "past the end"),
        (tree / "big.log", {"start_line": 1}, "longer than 64 KiB"),
    ]:
        assert reason in host.refusal("files_read", path=path, **arguments)


def test_filetype_agrees_with_file(host, tree):
    (tree / "packed").write_bytes(gzip.compress(b"text"))
    (tree / "paper").write_text("%PDF-1.4\n")
    expected = {
        "a.txt": "text/plain",
        "packed": "application/gzip",
        "paper": "application/pdf",
        "empty": "inode/x-empty",
    }
    expected |= {"link": "inode/symlink", "sub": "inode/directory", "pipe": "inode/fifo"}
    for name, mime in expected.items():
        assert host.text("files_filetype", path=tree / name) == mime
        assert sh("file", "-b", "--mime-type", tree / name).strip() == mime


def test_the_file_resource_has_three_views(host, tree):
    assert host.read((tree / "x y/é").as_uri()) == host.read((tree / "x y/é/content").as_uri()) == "x" * 512
    assert host.read(f"file://{tree}/a.txt/type") == "text/plain"
    stat = host.read(f"file://{tree}/a.txt/stat")
    assert (stat["name"], stat["size"], stat["mode"], stat["is_dir"]) == ("a.txt", 5, "-rw-r-----", False)
    assert host.read("file:///proc/stat").startswith("cpu ")


def test_create_and_update_write_what_was_asked(writer, work):
    path = work / "new/folders/file"
    writer.call("files_create", path=path, content="a much longer first text\n")
    writer.call("files_create", path=path, content="1\n2\n3\n")
    assert path.read_text() == "1\n2\n3\n"
    assert sh("stat", "-c", "%a %U", path, path.parent).split() == [
        "644",
        ACCOUNT.pw_name,
        "755",
        ACCOUNT.pw_name,
    ]
    path.chmod(0o600)
    writer.call("files_update", path=path, content="two\nand", start_line=2, end_line=2)
    writer.call("files_update", path=path, content="4", append=True)
    assert "start_line and end_line" in writer.refusal("files_update", path=path, content="x", start_line=1)
    os.utime(path, (1, 1))
    writer.call("files_create", path=path)
    assert path.read_text() == "1\ntwo\nand\n3\n4" and path.stat().st_mtime > 1
    assert sh("stat", "-c", "%a", path) == "600\n"


def test_an_empty_argument_is_unset_but_empty_content_deletes_lines(writer, work):
    writer.call("files_create", path=work / "file", content="1\n2\n")
    writer.call("files_update", path=work / "file", content="", start_line=1, end_line=1)
    assert (work / "file").read_text() == "2\n"
    assert writer.text("files_list", path=work, long=False, sort="", output_format="") == "NAME\nfile\n"


def test_edits_at_once_are_all_kept(writer, work):
    writer.call("files_create", path=work / "file", content="old\n" * 50)
    for line in range(1, 51):
        writer.begin(
            "files_update", -line, path=work / "file", content=f"new {line}", start_line=line, end_line=line
        )
    assert not any(writer.receive()["result"]["isError"] for _ in range(50))
    assert (work / "file").read_text().splitlines() == [f"new {line}" for line in range(1, 51)]


@pytest.mark.parametrize(
    ("stop", "has_other_name"), [("terminate", False), ("kill", False), ("terminate", True)]
)
def test_an_edit_that_is_cut_short_leaves_the_old_content_or_the_new(writer, work, stop, has_other_name):
    path, rest = work / "file", b"a line of the owner's\n" * 1_000_000
    path.write_bytes(b"old\n" + rest)
    if has_other_name:
        os.link(path, work / "other")
    hand_over(work)

    def state():
        return os.listdir(work), path.stat().st_size

    before, deadline = state(), time.monotonic() + 60
    writer.begin("files_update", 1, path=path, content="much newer", start_line=1, end_line=1)
    while state() == before:
        assert time.monotonic() < deadline
    getattr(writer.process, stop)()
    writer.process.wait(60)
    is_whole = path.read_bytes() in (b"old\n" + rest, b"much newer\n" + rest)
    assert is_whole
    assert stop == "kill" or os.listdir(work) == before[0]


def test_an_edit_keeps_attributes_and_other_names(writer, work):
    path, long = work / "file", "x" * 100_000
    writer.call("files_create", path=path, content="old")
    os.setxattr(path, "user.colour", b"red")
    writer.call("files_create", path=path, content="new")
    writer.call("files_update", path=path, content=long, append=True)
    assert (path.read_text(), os.getxattr(path, "user.colour")) == ("new" + long, b"red")
    os.link(path, work / "other")
    writer.call("files_create", path=path, content="both")
    assert (work / "other").read_text() == "both"
    path.chmod(0o444)
    assert "Permission denied" in writer.refusal("files_create", path=path, content="no")


def test_a_full_disk_leaves_the_old_content(serve, work):
    host = serve("--write", work, setup=f"mount -t tmpfs -o size=16k none {work}; echo old >{work}/file")
    assert "No space left" in host.refusal("files_create", path=work / "file", content="x" * 100_000)
    assert host.text("files_read", path=work / "file") == "old\n"


def test_find_agrees_with_find(host, tree):
    cases = [{}, {"name": "*.txt"}, {"name": "[^a-c]*"}, {"type": "d,l"}, {"type": "p"}, {"max_depth": 1}]
    cases += [{"size": size} for size in ["+1k", "2k", "-1M", "512c", "1", "+100"]]
    cases += [{"mtime": days, "type": "f"} for days in ["+2", "-2", "2", "0"]]
    for case in cases:
        tests = [word for key, value in case.items() for word in ["-" + key.replace("_", ""), value]]
        expected = sorted(sh("find", tree, *tests, "-printf", r"%p %s\n").splitlines())
        assert (
            expected
            and sorted(f"{row['path']} {row['size']}" for row in host.json("files_find", path=tree, **case))
            == expected
        )
    top = [row["path"] for row in host.json("files_find", max_depth=1)]
    assert "/usr" in top and "/proc" not in top
    for name, value in [("type", "x"), ("size", "big"), ("mtime", "+-1"), ("name", "[")]:
        reason = "not a glob" if name == "name" else f"`{name}`"
        assert reason in host.refusal("files_find", path=tree, **{name: value})


def test_usage_agrees_with_du(host, tree):
    for arguments, flags in [
        ({}, ["-d0"]),
        ({"max_depth": 1}, ["-d1"]),
        ({"max_depth": 9, "one_file_system": True}, ["-x"]),
        ({"max_depth": 1, "all": True}, ["-d1", "-a"]),
        ({"max_depth": 1, "separate_dirs": True}, ["-d1", "-S"]),
        ({"max_depth": 9, "exclude": ["*.log", "x y"]}, ["--exclude=*.log", "--exclude=x y"]),
        ({"max_depth": 9, "threshold": 50_000}, ["-t50000"]),
        ({"max_depth": 9, "threshold": -50_000}, ["-t-50000"]),
    ]:
        lines = (line.split("\t") for line in sh("du", "-B1", *flags, tree).splitlines())
        assert host.json("disks_usage", path=tree, **arguments)["directory_sizes"] == {
            path: int(size) for size, path in lines
        }
    assert host.json("disks_usage", path=tree)["total_size"] == int(sh("du", "-sB1", tree).split()[0])
    assert host.json("disks_usage", path=tree / "sub/b.txt", apparent_size=True)["total_size"] == 1025


def test_a_walk_says_what_it_could_not_enter(host, tree):
    (tree / "sub").chmod(0)
    assert "Left out 1 " in host.call("disks_usage", path=tree)["structuredContent"]["note"]
    assert "Permission denied" in host.refusal("files_list", path=tree / "sub")
    (tree / "sub").chmod(0o755)


def test_chmod_agrees_with_chmod(writer, tree):
    ours, theirs = tree / "a.txt", tree / "empty"
    for mode in [
        "640",
        "u+x,go-r",
        "+w",
        "a=rX",
        "g=u",
        "o+t,ug+s",
        "0600",
        "a+X",
        "=r",
        "u=rw,g+r-w,o=",
        "4755",
    ]:
        writer.call("files_chmod", path=ours, mode=mode)
        sh("chmod", mode, theirs, umask=0o022, **AS_ACCOUNT)
        assert ours.stat().st_mode == theirs.stat().st_mode, mode
    assert writer.text("files_chmod", path=ours, mode="600").endswith("4755 -> 0600")
    for mode in ["", "999", "17777", "u", "u+q", "u+x,", "--reference=/"]:
        assert "`mode`" in writer.refusal("files_chmod", path=ours, mode=mode)


def test_chmod_keeps_a_folders_setgid_as_chmod_does(writer, work):
    ours, theirs = work / "ours", work / "theirs"
    for folder in [ours, theirs]:
        folder.mkdir()
    hand_over(work)
    for mode in ["2770", "775", "g=rx", "=rwx", "0700", "g-s", "g+s", "00755"]:
        writer.call("files_chmod", path=ours, mode=mode)
        sh("chmod", mode, theirs, umask=0o022, **AS_ACCOUNT)
        assert ours.stat().st_mode == theirs.stat().st_mode, mode


def test_chmod_refuses_and_skips_links(writer, tree):
    (tree / "sub/out").symlink_to("../a.txt")
    assert "symbolic link" in writer.refusal("files_chmod", path=tree / "link/b.txt", mode="777")
    assert "symbolic link" in writer.refusal("files_chmod", path=f"{tree}/link/", mode="777")
    writer.call("files_chmod", path=tree / "sub", mode="go=", recursive=True)
    assert sh("find", tree / "sub", "!", "-type", "l", "-perm", "/077") == ""
    assert sh("stat", "-c", "%a", tree / "a.txt") == "640\n"


def test_chown_changes_the_group_but_cannot_give_a_file_away(writer, tree):
    paths = [tree / "sub", tree / "sub/deep/c.log"]
    for group in [0] if AS_ACCOUNT else os.getgroups():
        sh("chgrp", group, *paths)
    writer.call("files_chown", path=tree / "sub", owner=f"{ACCOUNT.pw_name}:", recursive=True)
    assert sh("stat", "-c", "%g", *paths).split() == [str(ACCOUNT.pw_gid)] * 2
    assert "not permitted" in writer.refusal("files_chown", path=tree / "a.txt", owner="root")
    assert "no group" in writer.refusal("files_chown", path=tree / "a.txt", owner=":no-such")
