"""The log tools, with the real programs pointed at logs that the tests write."""

import json
import shutil
import struct

from harness import program
from harness.stdio import hand_over, sh


def test_the_journal_is_read_as_journalctl_reads_it(serve, programs, work):
    entries = "".join(
        f"__REALTIME_TIMESTAMP={(1_700_000_000 + number * 60) * 10**6}\n__MONOTONIC_TIMESTAMP={number + 1}\n"
        f"_BOOT_ID={number // 100 + 1:032}\n"
        f"_SYSTEMD_UNIT={['web', 'db'][number % 2]}.service\nMESSAGE=entry {number}\n\n"
        for number in range(150)
    )
    env = programs(journalctl=f'exec {program("journalctl")} --directory={work} "$@"')
    sh(program("systemd-journal-remote"), "-o", work / "test.journal", "-", input=entries)
    hand_over(work)
    host = serve(env=env | {"TZ": "UTC"})

    def numbers(**arguments):
        lines = host.text("logs_journal-control", output_format="json", **arguments).splitlines()
        return [int(json.loads(line)["MESSAGE"].split()[1]) for line in lines]

    assert numbers() == list(range(50, 150))
    assert numbers(unit="db", lines=2, reverse=True) == [149, 147]
    assert numbers(since="2023-11-14 22:14:00", until="2023-11-14 22:16:00") == [1, 2]
    _, note = host.call("logs_journal-control", since="2023-11-14 22:14:00")["content"]
    assert "more than these 100 entries" in note["text"]
    assert numbers(boot_offset=-1, lines=1) == [99]
    assert host.text("logs_journal-control", lines=1).endswith("entry 149\n")
    assert numbers(unit="--version") == []
    assert "Failed to parse timestamp: --version" in host.refusal("logs_journal-control", since="--version")


def test_dmesg_keeps_the_newest_30_kib(serve, programs, work):
    (work / "log").write_text(
        "<3>[    1.000000] disk on fire\n" + "".join(f"<6>[    2.000000] line {n}\n" for n in range(5000))
    )
    host = serve(env=programs(dmesg=f'exec {shutil.which("dmesg")} --file {work}/log "$@"'))
    text, note = (item["text"] for item in host.call("logs_dmesg")["content"])
    assert text.startswith("[") and text.endswith("line 4999\n") and 29 << 10 < len(text) <= 30 << 10
    assert "last 30 KiB" in note
    [line] = host.text("logs_dmesg", level="err,crit").splitlines()
    assert line.endswith("disk on fire")
    assert "unknown level '--version'" in host.refusal("logs_dmesg", level="--version")


def test_logins_are_read_as_last_reads_them(serve, programs, work):
    def record(user, second):
        return struct.pack(
            "hi32s4s32s256shhiii36x",
            7,
            1,
            f"pts/{second}".encode(),
            b"",
            user,
            b"client",
            0,
            0,
            0,
            1_700_000_000 + second,
            0,
        )

    (work / "last").write_bytes(record(b"web", 1) + record(b"db", 2) + record(b"web", 3))
    (work / "lastb").write_bytes(record(b"guess", 4))
    scripts = {name: f'exec {shutil.which(name)} --file {work}/{name} "$@"' for name in ["last", "lastb"]}
    host = serve(env=programs(**scripts))
    assert host.text("logs_logins") == sh("last", "--file", work / "last")
    assert host.text("logs_logins", user="db") == sh("last", "--file", work / "last", "db")
    text, note = (item["text"] for item in host.call("logs_logins", limit=1)["content"])
    assert text.split()[:2] == ["web", "pts/3"] and text.count("\n") == 1 and "Raise limit" in note
    assert host.text("logs_logins", type="failed").startswith("guess")
    assert "start with '-'" in host.refusal("logs_logins", user=f"--file={work}/lastb")
