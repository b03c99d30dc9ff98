"""The wire, the flags, the log, and stopping work."""

import json
import os
import pwd
import subprocess

import jsonschema
import psutil
import pytest

from harness import ACCOUNT, needs_root, running, wait_for
from harness.stdio import AS_ACCOUNT, USER

TOOLS = {
    "files": "list read create update find filetype chmod chown",
    "disks": "free usage list mounts performance health partitions",
    "processes": "top list delete",
    "network": "nslookup curl arp ping connections trace-path",
    "memory": "usage",
    "cpu": "list load-average",
    "services": "list manage",
    "logs": "journal-control dmesg logins",
    "kernel": "system-control",
    "system": "os-release packages",
    "users": "list",
    "auth": "sudo-rules",
}
IO = "io.modelcontextprotocol/"
MODERN = {"_meta": {IO + "protocolVersion": "2026-07-28", IO + "clientCapabilities": {}}}


def listed(client):
    return {tool["name"]: tool for tool in client.request("tools/list")["result"]["tools"]}


def test_every_tool_is_listed_with_a_schema_and_annotations(host):
    tools = listed(host)
    assert set(tools) == {f"{family}_{name}" for family, names in TOOLS.items() for name in names.split()}
    assert len(tools) == 37
    for tool in tools.values():
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
        assert tool["description"] and tool["inputSchema"]["type"] == "object"
        for argument in tool["inputSchema"]["properties"].values():
            assert argument["description"] and isinstance(argument["type"], str), (tool["name"], argument)
    changing = {name for name, tool in tools.items() if not tool["annotations"]["readOnlyHint"]}
    assert changing == {f"files_{name}" for name in ["create", "update", "chmod", "chown"]} | {
        "processes_delete",
        "network_curl",
        "services_manage",
        "kernel_system-control",
    }
    assert len(host.request("resources/list")["result"]["resources"]) == 11
    assert len(host.request("resources/templates/list")["result"]["resourceTemplates"]) == 6


def test_privileged_is_refused_by_every_tool(serve, work):
    host = serve("--allow", "*", "--write", work)
    for name in listed(host):
        assert "never have root's rights" in host.refusal(name, privileged=True)


def test_a_refusal_names_the_flag_and_a_glob_lifts_it(serve):
    closed, opened = serve(), serve("--allow", "network/*")
    for name in ["files_create", "files_update", "files_chmod", "files_chown"]:
        assert "--write DIR" in closed.refusal(name) and "--write DIR" in opened.refusal(name)
    for name in ["processes_delete", "services_manage"]:
        assert f"--allow {name}" in closed.refusal(name) and f"--allow {name}" in opened.refusal(name)
    for name in ["network_curl", "network_ping", "network_nslookup", "network_trace-path"]:
        assert f"--allow {name}" in closed.refusal(name)
        assert "missing field" in opened.refusal(name)
    assert "--allow kernel_system-control" in closed.refusal(
        "kernel_system-control", key="no.such", value="1"
    )


def test_only_hides_the_other_tools_and_all_resources(serve):
    host = serve("--only", "cpu/*", "--only", "memory_usage")
    assert set(listed(host)) == {"cpu_list", "cpu_load-average", "memory_usage"}
    assert host.request("tools/call", {"name": "files_read"})["error"]["code"] == -32602
    assert host.request("resources/list")["result"]["resources"] == []
    assert host.request("resources/templates/list")["result"]["resourceTemplates"] == []
    assert "no resource" in host.read_error("file:///etc/passwd")
    assert host.json("memory_usage")["total"] > 0


@pytest.mark.parametrize("glob", ["cpu/*", "cpu_*"])
def test_flags_and_calls_take_a_name_as_mcpd_spells_it_too(serve, glob):
    host = serve("--only", glob)
    assert set(listed(host)) == {"cpu_list", "cpu_load-average"}
    assert host.json("cpu/load-average").keys() == host.json("cpu_load-average").keys()
    for name in ["memory/usage", "memory_usage"]:
        assert host.request("tools/call", {"name": name})["error"]["code"] == -32602


def test_numbers_and_flags_may_be_quoted(serve, work):
    host, path = serve("--write", work), work / "file"
    host.call("files_create", path=path, content="1")
    host.call("files_update", path=path, content="true", append="True")
    host.call("files_update", path=path, content="\n2\n", append="true")
    assert host.text("files_read", path=path, start_line="1", end_line="1") == "1true\n"
    assert len(host.json("files_list", path="/", limit="2", human_readable="false")) == 2
    assert "never have root's rights" in host.refusal("cpu_list", privileged="true")
    assert "start_line" in host.refusal("files_read", path=path, start_line="first")


def test_both_eras_are_served(host):
    for asked, given in [("2024-11-05", "2024-11-05"), ("2025-06-18", "2025-06-18"), ("1999", "2025-11-25")]:
        assert host.request("initialize", {"protocolVersion": asked})["result"]["protocolVersion"] == given
    assert host.request("ping")["result"] == {}
    for method in ["server/discover", "tools/list", "resources/list", "resources/templates/list"]:
        result = host.request(method, MODERN)["result"]
        assert (result["resultType"], result["ttlMs"], result["cacheScope"]) == ("complete", 0, "private")
    assert host.request("tools/call", {"name": "cpu_list", **MODERN})["result"]["resultType"] == "complete"
    error = host.request("tools/list", {"_meta": {IO + "protocolVersion": "2099-01-01"}})["error"]
    assert error["code"] == -32022 and "2026-07-28" in error["data"]["supported"]
    assert (
        host.request("tools/list", {"_meta": {IO + "protocolVersion": "2026-07-28"}})["error"]["code"]
        == -32602
    )


def test_bad_input_gets_an_error_and_the_server_goes_on(host):
    for line, code in [
        (b"{oops", -32700),
        (b'"\xff"', -32700),
        (b"7", -32600),
        (b"[]", -32600),
        (b"x" * (65 << 20), -32600),
    ]:
        host.write(line + b"\n")
        assert host.receive()["error"]["code"] == code, line[:9]
    assert host.request("no/such")["error"]["code"] == -32601
    assert host.request("tools/call", [1])["error"]["code"] == -32600
    for params in [{}, {"name": "cpu_list", "arguments": 1}, {"name": "no/such"}]:
        assert host.request("tools/call", params)["error"]["code"] == -32602
    assert "unknown field `apend`" in host.refusal("files_read", path="/", apend=True)
    assert "max_depth: invalid type" in host.refusal("files_find", max_depth="deep")
    host.write(b'\n\xef\xbb\xbf{"jsonrpc":"2.0","id":123456789012345678901234567890,"method":"ping"}\r\n')
    assert host.receive()["id"] == 123456789012345678901234567890


def test_a_batch_gets_one_answer(host):
    call = {"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": {"name": "cpu_list"}}
    host.write(
        json.dumps(
            [call, {"jsonrpc": "2.0", "method": "notifications/initialized"}, call | {"id": "b"}]
        ).encode()
        + b"\n"
    )
    assert {answer["id"] for answer in host.receive()} == {0, "b"}


def test_calls_in_flight_are_answered_after_stdin_ends(host):
    for number in range(300):
        host.begin("memory_usage", number % 150)
    host.begin("processes_top", 150, interval_ms=100)
    host.process.stdin.close()
    assert sorted(json.loads(line)["id"] for line in host.process.stdout) == sorted([*range(150)] * 2 + [150])
    assert host.process.wait() == 0


def descendants(client, count):
    return wait_for(lambda: len(found := client.process.children(recursive=True)) == count and found)


def test_a_cancelled_call_ends_its_programs_and_holds_up_nothing(serve, programs):
    host = serve(env=programs(journalctl="sleep 600 & wait"))
    host.begin("logs_journal-control", "slow")
    family = descendants(host, 2)
    assert host.json("memory_usage")["total"] > 0
    host.send("notifications/cancelled", {"requestId": "slow"})
    wait_for(lambda: not any(map(running, family)))
    host.process.stdin.close()
    assert host.process.stdout.read() == b""


def test_a_timeout_ends_the_work_and_says_so(serve, programs, work):
    (work / "daemon.yaml").write_text(
        "tools:\n  logs_journal-control: {timeout_seconds: 1}\n  files_read: {timeout_seconds: 1}\n"
    )
    with (work / "huge").open("w") as huge:
        huge.write("text\n" * 200)
        huge.truncate(1 << 40)
    host = serve("--config-dir", work, env=programs(journalctl="sleep 600 & wait"))
    host.begin("logs_journal-control", 1)
    family = descendants(host, 2)
    host.begin("files_read", 2, path=work / "huge", start_line=1000)
    for _ in range(2):
        result = host.receive()["result"]
        assert result["isError"] and "timed out after 1 s" in result["content"][0]["text"]
    wait_for(lambda: not any(map(running, family)))
    wait_for(lambda: host.log.read_text().count("stopped by a cancellation or timeout") == 2)


def test_the_log_audits_changes_and_holds_no_secret_or_output(serve, work):
    (work / "daemon.yaml").write_bytes(
        "\ufeffport: 9\r\nlogging:\r\n  level: error\r\n  format: json\r\n".encode("utf-16-le")
    )
    quiet, plain = (
        serve("--write", work, env={"MCPD_CONFIG_DIR": str(work)}),
        serve("--allow", "network_curl"),
    )
    quiet.call("files_create", path=work / "a", content="hunter2")
    quiet.call("cpu_list")
    [line] = map(json.loads, quiet.log.read_text().splitlines())
    assert (line["tool"], line["audit"], line["user"]) == ("files_create", True, ACCOUNT.pw_name)
    assert line["args"] == {"path": str(work / "a"), "content": "***"}
    assert plain.text("files_read", path=work / "a") == "hunter2"
    plain.refusal("network_curl", url="ftp://me:hunter2@127.0.0.1/hunter2?hunter2", headers={"X": "hunter2"})
    plain.refusal("network_curl", url="hunter2", headers="Authorization: hunter2")
    plain.refusal("files_read", path="/no\nsuch\x9b\u202e")
    plain.refusal("kernel_system-control", key="no.such", value="hunter2")
    log = plain.log.read_text()
    assert '{"key":"no.such","value":"***"}' in log and log.isascii()
    assert "hunter2" not in log and len(log.splitlines()) == 5 and ' INFO tool call user="' in log


@pytest.mark.parametrize(("level", "lines"), [("", 1), ("INFO", 1), ("WARN", 0)])
def test_a_level_may_be_blank_or_spelled_as_the_log_spells_it(serve, work, level, lines):
    (work / "daemon.yaml").write_text(f"logging:\n  level: {level}\n  format:\n")
    host = serve("--config-dir", work)
    host.call("cpu_list")
    assert host.log.read_text().count(" INFO tool call") == lines


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--config-dir", "/nonexistent"], "daemon.yaml is not there"),
        (["--config-dir", "."], "logging.level: unknown variant `loud`"),
        (["--allow", "ping"], "matches no tool. It takes processes_delete, network_nslookup"),
        (["--write", "/nonexistent"], "--write /nonexistent"),
        (["--write", "broker"], "broker's own files"),
    ],
)
def test_a_bad_start_exits_1_with_the_reason(broker, flags, reason):
    (broker.top / "daemon.yaml").write_text("logging: {level: loud}\n")
    done = broker.run("stdio", *USER, *flags, check=False)
    assert (done.returncode, done.stdout) == (1, "") and reason in done.stderr


@pytest.mark.parametrize("command", [["stdio", *USER], ["connect", "https://mcp.invalid/"]])
def test_a_person_at_a_terminal_is_told_why_nothing_happens(broker, command):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        keys.write(b"\x04")
        assert "An MCP client is meant to start this" in broker.run(*command, stdin=stdin).stderr


@needs_root
def test_root_must_name_an_ordinary_account_and_becomes_it_for_good(broker, host):
    for flags, reason in [
        ([], "--user NAME"),
        (["--user", "root"], "uid 0"),
        (["--user=no-such"], "no account"),
    ]:
        done = broker.run("stdio", *flags, check=False)
        assert done.returncode == 1 and reason in done.stderr
    status = dict(
        line.split(":", 1) for line in host.read(f"process://{host.process.pid}/status").splitlines()
    )
    assert (
        status["Uid"].split() == [str(ACCOUNT.pw_uid)] * 4
        and status["Gid"].split() == [str(ACCOUNT.pw_gid)] * 4
    )
    assert set(map(int, status["Groups"].split())) == set(os.getgrouplist(ACCOUNT.pw_name, ACCOUNT.pw_gid))
    assert int(status["CapPrm"], 16) == 0
    assert "Permission denied" in host.refusal("files_read", path="/etc/shadow")


def test_an_ordinary_account_can_name_only_itself(broker):
    other = next(user.pw_name for user in pwd.getpwall() if user.pw_uid not in (0, ACCOUNT.pw_uid))
    assert broker.run("stdio", "--user", ACCOUNT.pw_name, **AS_ACCOUNT).stdout == ""
    done = broker.run("stdio", "--user", other, check=False, **AS_ACCOUNT)
    assert done.returncode == 1 and "only root" in done.stderr


def test_server_hands_the_process_over_to_the_spawner(broker, work):
    subprocess.run(["cp", broker.program, work], check=True)
    (work / "broker-spawner").write_text('#!/bin/sh\necho "$$ $*"\n')
    (work / "broker-spawner").chmod(0o755)
    process = psutil.Popen(
        [work / "broker", "stdio", "--server", "files", "--user", "app"], stdout=subprocess.PIPE, text=True
    )
    assert process.communicate()[0] == f"{process.pid} serve files --user app\n"
