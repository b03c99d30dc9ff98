"""A server's own sockets are open to it, and those of the owner's other programs are not."""

import os
import socket

import pytest

from harness import IS_LINUX
from harness.stdio import hand_over

IPPROTO_MPTCP = 262


def unix(path):
    return f"socket.socket(socket.AF_UNIX).connect({str(path)!r})"


def test_loopback_is_closed_but_for_what_the_rule_names(owner, abi):
    broker = owner.daemon.broker
    both = {"family": socket.AF_INET6, "dualstack_ipv6": True}
    named, other = (broker.enter_context(socket.create_server(("::1", 0), **both)) for _ in range(2))
    port, other_port = named.getsockname()[1], other.getsockname()[1]
    owner.serve(
        owner.allow_probe(),
        owner.allow_probe("named", hosts=[f"localhost:{port}"]),
        owner.allow_probe("anywhere", network=True),
        owner.allow_probe("offline", network=False),
    )
    connect = f"socket.create_connection(('::1', {port}))"
    owner.value(connect, "named")
    owner.value(connect, "anywhere")
    owner.denied(f"socket.create_connection(('::1', {other_port}))", server="named")
    owner.denied(connect, server="offline")
    owner.denied(connect)
    if IS_LINUX:
        owner.denied("socket.socket(type=socket.SOCK_DGRAM)", server="offline")
        owner.denied(
            f"socket.socket(socket.AF_INET6).sendto(b'x', socket.MSG_FASTOPEN, ('::1', {port}))",
            f"socket.socket(proto={IPPROTO_MPTCP})",
        )
        owner.advice(f"--host localhost:{port}")


# On macOS the rest of 127.0.0.0/8 is no address of the machine.
SPELLINGS = [
    "127.0.0.1",
    "0.0.0.0",
    "::ffff:127.0.0.1",
    "::ffff:0.0.0.0",
    *(["127.1.2.3"] if IS_LINUX else []),
]


@pytest.mark.parametrize("host", SPELLINGS)
def test_no_spelling_of_loopback_reaches_the_owners_services(owner, host):
    listener = owner.daemon.broker.enter_context(socket.create_server(("127.0.0.1", 0)))
    receiver = owner.daemon.broker.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    receiver.bind(listener.getsockname())
    target = (host, listener.getsockname()[1])
    udp = f"socket.socket(socket.{'AF_INET6' if ':' in host else 'AF_INET'}, socket.SOCK_DGRAM)"
    owner.probe()
    owner.denied(f"socket.create_connection({target})", f"{udp}.sendto(b'x', {target})")
    owner.denied(f"{udp}.sendmsg([b'x'], [], 0, {target})")
    if IS_LINUX:
        # Under another number it is out of the supervisor's sight, and still no real socket.
        owner.run(f"copy = {udp}.dup(); copy.sendto(b'x', {target}); copy.connect({target}); copy.send(b'x')")
    receiver.settimeout(0.2)
    with pytest.raises(TimeoutError):
        receiver.recv(1)


def test_its_own_listener_serves_it_and_the_owner_until_it_is_closed(owner, abi):
    owner.serve(owner.allow_probe(), owner.allow_probe("other"))
    port = owner.run("listener = socket.create_server(('127.0.0.1', 0)); result = listener.getsockname()[1]")
    connect = f"socket.create_connection(('127.0.0.1', {port}))"
    owner.value(f"{connect}.close(), listener.accept()[0].close()")
    with socket.create_connection(("127.0.0.1", port)) as browser:
        browser.send(b"code")
        assert owner.value("listener.accept()[0].recv(4).decode()") == "code"
    owner.denied(connect, server="other")

    owner.value("listener.close()")
    assert owner.error(connect) == "ECONNREFUSED"
    with socket.create_server(("127.0.0.1", port), reuse_port=True):
        owner.denied(connect)
        # Neither can it take a share of that port's connections, or those to `localhost` in IPv6.
        for arguments in [f"('127.0.0.1', {port}), reuse_port=True", f"('::1', {port}), family=10"]:
            assert owner.error(f"socket.create_server({arguments})") == "EADDRINUSE"


def test_unix_sockets_are_closed_unless_named(owner, abi):
    named, other = owner.elsewhere / "named", owner.elsewhere / "other"
    abstract = [f"\0b{os.getpid()}"] if IS_LINUX else []
    for path in [named, other, *abstract]:
        owner.daemon.broker.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
    owner.serve(
        owner.allow_probe(write=[owner.elsewhere]),
        owner.allow_probe("agent", sockets=[named], write=[owner.elsewhere]),
    )
    owner.denied(unix(named), *map(unix, abstract))
    owner.value(unix(named), "agent")
    owner.denied(unix(other), *map(unix, abstract), server="agent")
    if IS_LINUX:
        owner.denied("socket.socketpair(type=socket.SOCK_DGRAM)")
        owner.advice(f"--socket {named}")
        # Under a name in its own home it is still the owner's socket.
        owner.value(f"os.link('{other}', 'taken')")
        assert owner.error(unix("taken")) == "ECONNREFUSED"


def test_a_datagram_reaches_no_socket_of_the_owners(owner, abi):
    path, abstract = str(owner.elsewhere / "log"), f"\0b{os.getpid()}"
    for name in [path, abstract]:
        owner.daemon.broker.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(name)
    owner.probe(write=[hand_over(owner.elsewhere)])
    for name in [path, abstract]:
        owner.denied(f"socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', {name!r})")


def test_its_own_unix_sockets_work_wherever_it_may_write(owner, abi):
    abstract = f"\0b{os.getpid()}"
    owner.probe(write=[owner.elsewhere], network=False)
    for name in ["relative", str(owner.elsewhere / "in a grant"), abstract]:
        owner.run(f"listener = socket.create_server({name!r}, family=socket.AF_UNIX)")
        owner.value(f"{unix(name)}, socket.socket(socket.AF_UNIX).connect(listener.getsockname())")
    again = f"socket.create_server({abstract!r}, family=socket.AF_UNIX).close()"
    assert owner.error(again) == "EADDRINUSE"
    owner.value(f"listener.close(), {again}")
    # It has not taken that name from the desktop.
    socket.create_server(abstract, family=socket.AF_UNIX).close()
    for path in [owner.home / "outside", owner.elsewhere / ".envrc"]:
        owner.denied(f"socket.socket(socket.AF_UNIX).bind('{path}')")


def test_without_a_supervisor_named_sockets_need_landlocks_help(owner, abi):
    named, other = owner.elsewhere / "named", owner.elsewhere / "other"
    for path in [named, other]:
        owner.daemon.broker.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
    with_socket = owner.allow_probe("agent", sockets=[named], sandbox="basic")
    owner.probe(write=[owner.elsewhere], sandbox="basic")
    owner.denied(unix(named), "socket.socket().listen()")
    owner.tunnel.want(with_socket)
    if abi < 9:
        assert "needs Landlock ABI 9" in owner.tunnel.failed()
    else:
        owner.tunnel.started()
        owner.value(unix(named), "agent")
        owner.denied(unix(other), server="agent")
