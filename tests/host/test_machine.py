"""Disks, memory, processes and the system, against the programs that administrators use."""

import json
import os
import platform
import pwd
import re
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import ACCOUNT, wait_for
from harness.stdio import AS_ACCOUNT, hand_over, sh


def steady(theirs, ours):
    """Compares two readings of something that changes, until they are taken close enough together."""
    wait_for(lambda: theirs() == ours())


def files(top, contents):
    for name, text in contents.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{text}\n")


def test_free_is_of_the_file_system_that_holds_the_very_path(serve, work):
    setup = f"""cd {work}; mkdir small; touch mounted; ln -s small link
        mount -t tmpfs -o size=1m none small; mkfifo small/pipe; touch small/file
        mount --bind small/file mounted"""
    host = serve(setup=setup)
    for name in ["small", "small/file", "small/pipe", "link", "mounted"]:
        assert host.json("disks_free", path=work / name)["total_bytes"] == 1 << 20, name
    assert "No such file" in host.refusal("disks_free", path=work / "small/none")


def test_an_empty_locale_variable_counts_as_unset(serve):
    host = serve(env={"LANG": "C", "LC_TIME": ""}, setup="mount -t tmpfs none /etc")
    shown = host.read("system://locale")
    assert "LANG=C\n" in shown and "LC_TIME" not in shown


def test_free_agrees_with_df(host):
    def ours():
        found = host.json("disks_free", path="/tmp")
        return pytest.approx([found[f"{key}_bytes"] for key in ["total", "used", "free"]], abs=1 << 20)

    steady(lambda: list(map(int, sh("df", "-B1", "--output=size,used,avail", "/tmp").split()[3:])), ours)
    found = host.json("disks_free", path="/tmp", human_readable=True)
    assert found["use_percent"] == pytest.approx(psutil.disk_usage("/tmp").percent, abs=1)
    assert re.fullmatch(r"\d+\.\d[MGT]", found["total_human"])
    assert (
        sh("df", "--output=itotal", "/tmp").split()[1]
        in host.text("disks_free", path="/tmp", inodes=True).split()
    )


def test_block_devices_agree_with_lsblk(host):
    def flat(devices):
        return [row for device in devices for row in [device, *flat(device.get("children", []))]]

    theirs = flat(
        json.loads(sh("lsblk", "-Jab", "-o", "NAME,KNAME,MAJ:MIN,SIZE,RO,TYPE,MOUNTPOINTS"))["blockdevices"]
    )
    ours = {row["kname"]: row for row in flat(host.json("disks_list", all=True)["blockdevices"])}
    assert set(ours) == {row["kname"] for row in theirs}
    for row in theirs:
        same = ours[row["kname"]]
        assert [same[key] for key in ["maj:min", "ro", "type", "size_bytes"]] == [
            row[key] for key in ["maj:min", "ro", "type", "size"]
        ]
        assert set(same["mountpoints"]) == set(row["mountpoints"]) - {None, "[SWAP]"}
    assert {row["device"] for row in host.json("disks_partitions")} == {
        row["kname"] for row in theirs if row["type"] == "part"
    }


def test_partitions_volumes_and_hardware_come_from_sysfs(serve, work):
    files(
        work / "devices", {"sda/dev": "8:0", "sda/size": 9000, "sda/sda1/dev": "8:1", "sda/sda1/partition": 1}
    )
    files(work / "devices", {"sda/sda1/start": 2048, "sda/sda1/size": 4096, "sda/sda1/holders/dm-0": ""})
    files(
        work / "devices/dm-0",
        {"dev": "253:0", "size": 8, "dm/name": "vg-root", "dm/uuid": "LVM-x", "slaves/sda1": ""},
    )
    files(
        work / "bus/usb/devices",
        {"1-1/idVendor": "1d6b", "1-1/idProduct": "0002", "1-1/product": "Hub", "1-1:1.0/x": ""},
    )
    files(
        work / "bus/pci/devices/0000:00:01.0", {"vendor": "0x8086", "device": "0x1237", "class": "0x060000"}
    )
    files(work / "class/dmi/id", {"sys_vendor": "Acme"})
    (work / "class/block").mkdir()
    for name in ["sda", "sda/sda1", "dm-0"]:
        (work / "class/block" / Path(name).name).symlink_to(f"../../devices/{name}")
    host = serve(setup=f"mount --bind {work} /sys")
    assert host.json("disks_partitions", device="sda") == [
        {
            "device": "sda1",
            "parent_disk": "sda",
            "number": 1,
            "start_sector": 2048,
            "size_sectors": 4096,
            "size_bytes": 2 << 20,
        }
    ]
    rows = [line.split() for line in host.text("disks_list").splitlines()[1:]]
    assert [(row[0], row[5]) for row in rows] == [("sda", "disk"), ("sda1", "part"), ("vg-root", "lvm")]
    assert host.read("devices://usb") == [
        {"bus_id": "1-1", "vendor_id": "1d6b", "product_id": "0002", "manufacturer": "", "product": "Hub"}
    ]
    assert host.read("devices://pci") == [
        {"slot": "0000:00:01.0", "vendor_id": "0x8086", "device_id": "0x1237", "class": "0x060000"}
    ]
    assert host.read("devices://dmi")["sys_vendor"] == "Acme"


def test_modules_are_listed_or_their_absence_is_named(host):
    if Path("/proc/modules").exists():
        assert [row["name"] for row in host.read("kernel://modules")] == sh(
            "cut", "-d ", "-f1", "/proc/modules"
        ).split()
    else:
        assert "no loadable modules" in host.read_error("kernel://modules")


def test_mounts_agree_with_findmnt(serve, work):
    (work / "a b").mkdir()
    host = serve(setup=f"mount -t tmpfs scratch '{work}/a b'")
    rows = host.json("disks_mounts")
    theirs = json.loads(sh("findmnt", "-Jl", "--task", host.process.pid, "-o", "TARGET,FSTYPE"))[
        "filesystems"
    ]
    assert sorted((row["mount_point"], row["fs_type"]) for row in rows) == sorted(
        (row["target"], row["fstype"]) for row in theirs
    )
    assert host.json("disks_mounts", fs_type="tmpfs")[-1]["device"] == "scratch"


def test_performance_agrees_with_psutil(host):
    before, rows, after = (
        psutil.disk_io_counters(True),
        host.json("disks_performance"),
        psutil.disk_io_counters(True),
    )
    assert rows
    for row in rows:
        name = row["device_name"]
        assert before[name].read_count <= row["reads_completed"] <= after[name].read_count
        assert before[name].write_bytes <= row["sectors_written"] * 512 <= after[name].write_bytes
    assert host.read(f"disks://{name}/stats")[0]["major"] == row["major"]
    assert f"- device_name: {name}\n" in host.text("disks_performance", device=name, output_format="yaml")
    assert "no block device" in host.refusal("disks_performance", device="none")


def test_health_passes_on_smartctls_report_or_its_complaint(serve, programs):
    assert "Unable to detect device type" in serve(env=programs()).refusal("disks_health", device="null")
    host = serve(env=programs(smartctl='echo "{\\"argv\\": \\"$*\\"}"; exit 64'))
    assert host.json("disks_health", device="sda") == {"argv": "-j -a /dev/sda"}
    for device in ["--scan", "../etc/passwd", "sda -s"]:
        assert "bare name" in host.refusal("disks_health", device=device)


def test_a_missing_program_is_named_with_its_package(serve):
    host = serve(env={"PATH": "/root/closed:/usr/bin:/bin"}, setup="mount -t tmpfs none /usr/sbin")
    assert "no smartctl: it comes with the package smartmontools" in host.refusal(
        "disks_health", device="null"
    )


def test_memory_agrees_with_free(host):
    def ours():
        found = host.json("memory_usage")
        keys = "total used free shared buffCache available swap_total swap_used swap_free".split()
        return pytest.approx([found[key] for key in keys], abs=8 << 20)

    steady(lambda: list(map(int, re.findall(r"\d+", sh("free", "-b")))), ours)
    assert host.text("memory_usage").split()[6:8] == ["Mem:", str(psutil.virtual_memory().total)]
    assert host.text("memory_usage", detailed=True).startswith("MemTotal:")


def test_cpus_and_load_agree_with_the_c_library(host):
    assert [cpu["processor"] for cpu in host.json("cpu_list")] == [
        str(number) for number in range(os.cpu_count())
    ]
    steady(
        lambda: pytest.approx(os.getloadavg(), abs=0.02),
        lambda: [host.json("cpu_load-average")[f"{n}_min"] for n in (1, 5, 15)],
    )


@pytest.fixture
def child(broker):
    """A process of the tools' account that waits on its stdin."""
    process = broker.launch(["cat", "-", "a b"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **AS_ACCOUNT)
    os.write(process.stdin.fileno(), b"\n")
    process.stdout.readline()
    wait_for(lambda: process.status() == psutil.STATUS_SLEEPING)
    return process


def test_the_process_list_agrees_with_ps(host, child):
    [row] = host.json("processes_list", pid=child.pid)
    ours = [row["ppid"], row["user"], row["comm"], row["state"], row["rss_bytes"] // 1024, row["cmdline"]]
    assert list(map(str, ours)) == sh(
        "ps", "-o", "ppid=,user:32=,comm=,s=,rss=,args=", child.pid
    ).strip().split(None, 5)
    before, rows, after = (
        sh("ps", "-eo", "pid="),
        host.json("processes_list", limit=99999),
        sh("ps", "-eo", "pid="),
    )
    assert set(before.split()) & set(after.split()) <= {str(row["pid"]) for row in rows}
    rows = host.json("processes_list", user=ACCOUNT.pw_name, sort_by="mem")
    assert {row["user"] for row in rows} == {ACCOUNT.pw_name}
    assert rows == sorted(rows, key=lambda row: -row["rss_bytes"])


def test_top_sees_a_busy_process_as_ps_does(host, broker, child):
    busy = broker.launch(["sh", "-c", "while :; do :; done"], **AS_ACCOUNT)
    assert host.json("processes_list", pid=busy.pid, sort_by="cpu")[0]["cpu_percent"] > 0
    found = host.json("processes_top", interval_ms=300, user=ACCOUNT.pw_name)
    busy.kill()
    rows, summary = {row["pid"]: row for row in found["processes"]}, found["summary"]
    assert 0 < rows[busy.pid]["cpu_percent"] < 120 and rows[child.pid]["cpu_percent"] == 0
    row = rows[child.pid]
    assert [row["ni"], row["virt_bytes"] // 1024, row["threads"]] == list(
        map(int, sh("ps", "-o", "ni=,vsz=,nlwp=", child.pid).split())
    )
    assert summary["mem_bytes"]["total"] == psutil.virtual_memory().total
    assert sum(summary["cpu_percent"].values()) == pytest.approx(100, abs=1)
    assert "cat - a b" in host.text(
        "processes_top", interval_ms=1, output_format="wide", user=ACCOUNT.pw_name
    )


def test_process_resources_agree_with_psutil(host, child):
    assert host.read(f"process://{child.pid}/cmdline") == child.cmdline()
    assert f"PPid:\t{os.getpid()}\n" in host.read(f"process://{child.pid}/status")
    [limit] = [row for row in host.read(f"process://{child.pid}/limits") if row["name"] == "Max open files"]
    assert (int(limit["soft"]), int(limit["hard"])) == resource.getrlimit(resource.RLIMIT_NOFILE)
    pipe = f"pipe:[{os.fstat(child.stdin.fileno()).st_ino}]"
    assert host.read(f"process://{child.pid}/open_files")[0] == {"fd": 0, "target": pipe}


def test_delete_signals_one_process_and_never_the_server(serve, child):
    host = serve("--allow", "processes_delete")
    host.call("processes_delete", pid=child.pid, signal="stop")
    wait_for(lambda: child.status() == psutil.STATUS_STOPPED)
    host.call("processes_delete", pid=child.pid, signal="SIGCONT")
    host.call("processes_delete", pid=child.pid)
    assert child.wait() == -signal.SIGTERM
    for thread in host.process.threads():
        assert "this server" in host.refusal("processes_delete", pid=thread.id)


def test_settings_are_read_as_sysctl_reads_them(host, programs):
    for key in ["kernel.ostype", "kernel/printk", "fs.inotify"]:
        assert sorted(host.text("kernel_system-control", key=key).splitlines()) == sorted(
            sh("sysctl", key, env=programs()).splitlines()
        )
    assert "kernel.ostype = Linux\n" in host.text("kernel_system-control", read_all=True, limit=9999)
    assert "no setting" in host.refusal("kernel_system-control", key="no.such")


def test_a_setting_is_written_only_where_the_kernel_allows(serve, work):
    files(work, {"vm/open": 1, "vm/closed": 1})
    (work / "vm/closed").chmod(0o444)
    host = serve("--allow", "kernel/*", setup=f"mount --bind {hand_over(work)} /proc/sys")
    assert host.text("kernel_system-control", key="vm.open", value="2") == "vm.open = 2\n"
    assert "Permission denied" in host.refusal("kernel_system-control", key="vm.closed", value="2")
    assert [(work / "vm" / name).read_text().strip() for name in ["open", "closed"]] == ["2", "1"]


def test_the_system_is_described_as_uname_and_date_do(serve):
    host = serve(env={"TZ": "Asia/Kolkata"})
    release = Path("/etc/os-release").read_text()
    assert host.json("system_os-release") == {"os_release": release, "kernel": sh("uname", "-srm").strip()}
    assert host.read("os://release") == release
    assert f"Version: {platform.version()}\n" in host.read("os://uname")
    assert host.read("system://hostname") == platform.node()
    assert sh("date", "+Abbreviation: %Z%nOffset: %:z", env={"TZ": "Asia/Kolkata"}) in host.read(
        "system://timezone"
    )
    assert host.read("system://locale").startswith("Source: ")


def test_packages_agree_with_dpkg(host):
    lines = sh(
        "dpkg-query", "-Wf", r"${db:Status-Status} ${Package} ${Version} ${Architecture}\n", "libc*"
    ).splitlines()
    theirs = sorted(line.split()[1:] for line in lines if line.startswith("installed"))
    assert (
        theirs
        and [
            [row["name"], row["version"], row["architecture"]]
            for row in host.json("system_packages", name="libc*")
        ]
        == theirs
    )


def test_users_agree_with_id(host):
    rows = host.json("users_list")
    assert rows[0]["username"] == "root"
    for row in rows:
        user = pwd.getpwnam(row["username"])
        assert (row["uid"], row["gid"], row["home_dir"], row["shell"]) == (
            user.pw_uid,
            user.pw_gid,
            user.pw_dir,
            user.pw_shell,
        )
        assert sorted(row["groups"]) == sorted(sh("id", "-Gn", user.pw_name).split())
    assert host.json("users_list", min_uid=100) == [row for row in rows if row["uid"] >= 100]
    assert host.json("auth_sudo-rules") == {}
