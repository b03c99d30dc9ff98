"""The services tools, against a stand-in for systemd on a private bus."""

import contextlib
import socket
import subprocess
import threading

import pytest
from jeepney import (
    DBusAddress,
    HeaderFields,
    MessageType,
    message_bus,
    new_error,
    new_method_return,
    new_signal,
)
from jeepney.io.blocking import open_dbus_connection

MANAGER = DBusAddress("/org/freedesktop/systemd1", interface="org.freedesktop.systemd1.Manager")
UNITS = {"web.service": "active running", "db.service": "failed failed", "web.socket": "active listening"}
CONFIG = """<busconfig><listen>unix:path={}</listen><auth>EXTERNAL</auth><policy context="default">
<allow user="*"/><allow own="*"/>
<allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"""


@pytest.fixture
def bus(broker, work, programs):
    (work / "bus.conf").write_text(CONFIG.format(work / "bus"))
    command = ["dbus-daemon", "--nofork", "--print-address", f"--config-file={work}/bus.conf"]
    return broker.launch(command, env=programs(), stdout=subprocess.PIPE, text=True).stdout.readline().strip()


def answers(call):
    """What systemd would send, in order, as org.freedesktop.systemd1(5) describes it."""
    method, reply = call.header.fields[HeaderFields.member], lambda *body: new_method_return(call, *body)
    if method == "ListUnits":
        units = [
            (name, f"The {name}", "loaded", *state.split(), "", "/u", 0, "", "/")
            for name, state in UNITS.items()
        ]
        return [reply("a(ssssssouso)", (units,))]
    if method == "LoadUnit":
        return [reply("o", ("/unit/" + call.body[0].replace(".", "_2e"),))]
    if method == "GetAll":
        name = call.header.fields[HeaderFields.path].removeprefix("/unit/").replace("_2e", ".")
        texts = {"Id": name, "ActiveState": UNITS[name].split()[0], "FragmentPath": f"/etc/{name}"}
        return [
            reply("a{sv}", ({"CanStart": ("b", True)} | {key: ("s", text) for key, text in texts.items()},))
        ]
    if call.body[:1] == ("locked.service",):
        return [
            new_error(
                call,
                "org.freedesktop.DBus.Error.AccessDenied",
                "s",
                ("Interactive authentication required.",),
            )
        ]
    if method.endswith("Unit"):
        result = "failed" if call.body[0] == "db.service" else "done"
        ended = [(6, "/job/6", "other.service", "canceled"), (7, "/job/7", call.body[0], result)]
        return [reply("o", ("/job/7",)), *(new_signal(MANAGER, "JobRemoved", "uoss", job) for job in ended)]
    if method == "EnableUnitFiles":
        return [reply("ba(sss)", (True, [("symlink", "/wants/web.service", "/etc/web.service")]))]
    if method == "DisableUnitFiles":
        return [reply("a(sss)", ([("unlink", "/wants/web.service", "")],))]
    return [reply()]


@pytest.fixture
def systemd(bus):
    """The calls that the stand-in got."""
    connection, calls = open_dbus_connection(bus), []
    connection.send_and_get_reply(message_bus.RequestName("org.freedesktop.systemd1"))

    def serve():
        with connection, contextlib.suppress(OSError):
            while call := connection.receive():
                if call.header.message_type == MessageType.method_call:
                    calls.append((call.header.fields[HeaderFields.member], *call.body))
                    for message in answers(call):
                        connection.send(message)

    threading.Thread(target=serve, daemon=True).start()
    return calls


@pytest.fixture
def manager(serve, bus):
    return serve("--allow", "services_manage", env={"DBUS_SYSTEM_BUS_ADDRESS": bus})


def test_services_are_listed_filtered_and_described(manager, systemd):
    assert [row["name"] for row in manager.json("services_list")] == ["db.service", "web.service"]
    web = {
        "name": "web.service",
        "description": "The web.service",
        "load_state": "loaded",
        "active_state": "active",
        "sub_state": "running",
    }
    for arguments in [
        {"pattern": "w*"},
        {"pattern": "*eb"},
        {"active_state": "active"},
        {"sub_state": "running"},
    ]:
        assert manager.json("services_list", **arguments) == [web]
    status = manager.read("service://db/status")
    assert (status["name"], status["active_state"], status["fragment_path"]) == (
        "db.service",
        "failed",
        "/etc/db.service",
    )


def test_each_action_reaches_systemd_and_its_own_job_is_awaited(manager, systemd):
    for action in ["start", "stop", "restart", "reload"]:
        result = manager.call("services_manage", service="web", action=action)["structuredContent"]
        assert result == {"service": "web.service", "job": 7, "result": "done"}
        assert systemd[-2:] == [("Subscribe",), (f"{action.title()}Unit", "web.service", "replace")]
    assert "symlink /wants/web.service" in manager.text(
        "services_manage", service="web.service", action="enable"
    )
    assert systemd[-2:] == [("EnableUnitFiles", ["web.service"], False, False), ("Reload",)]
    assert "unlink /wants/web.service" in manager.text("services_manage", service="web", action="disable")
    assert '"failed"' in manager.refusal("services_manage", service="db", action="start")
    assert "Interactive authentication" in manager.refusal("services_manage", service="locked", action="stop")
    assert "not a service's name" in manager.refusal("services_manage", service="/tmp/mine", action="enable")


def test_a_host_without_systemd_says_so(manager, host):
    assert "no systemd" in manager.refusal("services_list")
    assert "no systemd" in host.refusal("services_list")


def test_an_empty_bus_address_counts_as_unset(serve, work):
    # In the server's own mount namespace, the usual address leads to this socket.
    setup = f"""mount -t tmpfs none /var/run; mkdir /var/run/dbus
        ln -s {work}/bus /var/run/dbus/system_bus_socket"""
    with socket.create_server(str(work / "bus"), family=socket.AF_UNIX) as listener:
        (work / "bus").chmod(0o777)
        listener.settimeout(30)
        host = serve(env={"DBUS_SYSTEM_BUS_ADDRESS": ""}, setup=setup)
        host.write(b'{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"services_list"}}\n')
        with listener.accept()[0] as caller:
            assert caller.recv(5, socket.MSG_WAITALL) == b"\0AUTH"
