"""The host tools as a rule of policy.toml, inside the server sandbox."""

import json

import psutil

from harness.stdio import hand_over

MACHINE = ["memory_usage", "cpu/*", "disks_free", "system_os-release"]


def rule(broker, flags, more=""):
    args = json.dumps(["stdio", *map(str, flags)])
    (broker.home / "policy.toml").write_text(
        f'[servers.host]\ncommand = "{broker.program}"\nargs = {args}\n{more}'
    )


def test_the_machine_tools_work_with_no_network_and_no_grant(broker, serve):
    rule(broker, [word for glob in MACHINE for word in ["--only", glob]], "network = false\n")
    host = serve("--server", "host")
    assert len(host.request("tools/list")["result"]["tools"]) == 5
    assert host.json("memory_usage")["total"] == psutil.virtual_memory().total
    assert host.json("disks_free", path="/")["total_bytes"] == psutil.disk_usage("/").total
    assert len(host.json("cpu_list")) == psutil.cpu_count()
    assert len(host.json("cpu_load-average")) == 3
    assert "NAME=" in host.json("system_os-release")["os_release"]


def test_the_rules_sandbox_and_tool_filter_bind_the_file_tools(broker, serve, work):
    for name in ["granted", "other"]:
        (work / name).mkdir()
        (work / name / "file").write_text(name)
    rule(
        broker,
        ["--write", hand_over(work)],
        f'write = ["{work}/granted"]\ntools = {{ deny = ["files/ch*"] }}\n',
    )
    host = serve("--server", "host")
    assert len(host.request("tools/list")["result"]["tools"]) == 35
    host.call("files_update", path=work / "granted/file", content="!", append=True)
    assert host.text("files_read", path=work / "granted/file") == "granted!"
    assert "Permission denied" in host.refusal("files_read", path=work / "other/file")
    assert "Permission denied" in host.refusal("files_create", path=work / "other/new", content="x")
