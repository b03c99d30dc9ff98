"""The network tools, against servers on loopback."""

import contextlib
import errno
import json
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from dnslib import QTYPE, RCODE, RR
from dnslib.server import DNSLogger, DNSServer

from harness import wait_for
from harness.stdio import AS_ACCOUNT, sh
from harness.tls import Authority

ZONE = """
a.test. 60 A 192.0.2.1
a.test. 60 AAAA 2001:db8::1
a.test. 60 MX 10 mail.test.
a.test. 60 NS ns.test.
a.test. 60 TXT "v=1" " two"
www.test. 60 CNAME a.test.
""" + "".join(f"many.test. 60 A 192.0.2.{number}\n" for number in range(100))


@pytest.fixture
def net(serve, programs):
    # Debian's own name for it, which only installing the package links to `traceroute`.
    return serve("--allow", "network/*", env=programs(traceroute='exec traceroute.db "$@"'))


class Zone:
    def resolve(self, request, _):
        reply = request.reply()
        named = [record for record in RR.fromZone(ZONE) if record.rname == request.q.qname]
        reply.header.rcode = RCODE.NOERROR if named else RCODE.NXDOMAIN
        reply.add_answer(*(record for record in named if record.rtype in (request.q.qtype, QTYPE.CNAME)))
        return reply


@pytest.fixture
def name_server(broker):
    """The address of a DNS server, which has one port for both UDP and TCP."""

    def listen(port, tcp):
        server = DNSServer(Zone(), "127.0.0.1", port, tcp, DNSLogger(logf=lambda _: None)).server
        server.RequestHandlerClass.udplen = 512
        run(broker, server)
        return server.server_address[1]

    while True:
        port = listen(0, tcp=False)
        try:
            listen(port, tcp=True)
            return f"127.0.0.1:{port}"
        except OSError as error:
            # The kernel chose a port that is free for UDP, which says nothing of TCP.
            if error.errno != errno.EADDRINUSE:
                raise


def run(broker, server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    broker.callback(server.server_close)
    broker.callback(server.shutdown)


def test_nslookup_gives_the_zones_records(net, name_server):
    def records(host, **arguments):
        found = net.json("network_nslookup", host=host, server=name_server, **arguments)
        return [(record["type"], record["value"]) for record in found["records"]]

    assert records("a.test") == [
        ("A", "192.0.2.1"),
        ("AAAA", "2001:db8::1"),
        ("TXT", "v=1 two"),
        ("MX", "10 mail.test."),
        ("NS", "ns.test."),
    ]
    assert records("www.test.", record_type="cname") == [("CNAME", "a.test.")]
    assert len(records("many.test", record_type="A")) == 100
    assert "no such name" in net.refusal("network_nslookup", host="none.test", server=name_server)


class Web(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        _, status, target = [*self.path.split("/", 2), ""][:3]
        self.send_response(int(status))
        self.send_header("Location", target or self.path)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(json.dumps([self.command, body, self.headers["X-Key"]]).encode())

    do_POST = do_PUT = do_GET


@pytest.fixture
def web(broker):
    """Starts a server that answers /STATUS/LOCATION with the request's method, body and X-Key."""

    def web(tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Web)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        run(broker, server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    return web


def test_curl_sends_the_request_and_bounds_the_answer(net, web):
    url = web()
    found = net.json("network_curl", url=f"{url}/404", method="put", body="é", headers={"X-Key": "k"})
    assert (found["status_code"], found["status"], found["truncated"]) == (404, "404 Not Found", False)
    assert json.loads(found["body"]) == ["PUT", "é", "k"] and found["headers"]["location"] == "/404"
    cut = net.call("network_curl", url=f"{url}/200", max_body=5)["structuredContent"]
    assert (cut["body"], cut["truncated"]) == ('["GET', True) and "max_body" in cut["note"]
    assert "header x-key" in net.refusal("network_curl", url=url, headers={"X-Key": "a\r\nB: c"})


def test_curl_follows_redirects_but_keeps_headers_from_other_origins(net, web):
    url, other = web(), web()
    for path, seen in [
        ("307//200", ["POST", "b", "k"]),
        ("302//200", ["GET", "", "k"]),
        (f"307/{other}/200", ["POST", "b", None]),
    ]:
        found = net.json("network_curl", url=f"{url}/{path}", method="POST", body="b", headers={"X-Key": "k"})
        assert json.loads(found["body"]) == seen
    assert "more than 10 redirects" in net.refusal("network_curl", url=f"{url}/302")
    assert "only http and https" in net.refusal("network_curl", url=f"{url}/302/file:///nonexistent")


def test_curl_checks_certificates_unless_told_not_to(serve, web, work):
    net, url = serve("--allow", "network_curl", env={"NO_PROXY": "127.0.0.1"}), web(Authority(work).server())
    assert "certificate" in net.refusal("network_curl", url=f"{url}/200")
    assert net.json("network_curl", url=f"{url}/200", insecure=True)["status_code"] == 200


def test_curl_hangs_up_on_its_timeout_and_on_cancellation(net):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        net.begin("network_curl", "slow", url=url, timeout=600)
        with silent.accept()[0] as connection:
            net.send("notifications/cancelled", {"requestId": "slow"})
            connection.settimeout(15)
            while connection.recv(4096):
                pass
        assert "raise `timeout`" in net.refusal("network_curl", url=url, timeout=0.05)


def test_ping_connects_once(net):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        refused = net.json("network_ping", host="127.0.0.1", port=port)
        assert not refused["success"] and "refused" in refused["error"]
        listener.listen()
        found = net.json("network_ping", host="127.0.0.1", port=port)
        assert found["success"] and found["latency_ms"] > 0 and found["port"] == port
        listener.accept()[0].close()


def test_trace_path_reaches_a_server_and_takes_no_options(net, broker):
    class Echo(socketserver.BaseRequestHandler):
        def handle(self):
            self.request[1].sendto(b"here", self.client_address)

    run(broker, server := socketserver.UDPServer(("127.0.0.1", 0), Echo))
    title, hop = net.text(
        "network_trace-path", host="127.0.0.1", port=server.server_address[1], max_hops=1
    ).splitlines()
    assert "1 hops max" in title and "(127.0.0.1)" in hop and " ms" in hop
    assert "start with '-'" in net.refusal("network_trace-path", host="--help")


def test_connections_agree_with_ss(host, broker, programs):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(type=socket.SOCK_DGRAM) as udp:
        port = listener.getsockname()[1]
        udp.bind(("127.0.0.1", port))
        client = socket.create_connection(("127.0.0.1", port))
        holder = broker.launch(["sleep", "600"], stdin=client, **AS_ACCOUNT)
        server = listener.accept()[0]
        client.sendall(b"12345")
        client.close()

        def ours():
            rows = host.json("network_connections", port=port)
            return sorted(
                [row["netid"], str(row["recv_q"]), f"{row['local_address']}:{row['local_port']}"]
                for row in rows
            )

        def theirs():
            lines = sh("ss", "-Htuan", f"sport = :{port} or dport = :{port}", env=programs()).splitlines()
            return sorted(line.split()[0:5:2] for line in lines)

        wait_for(lambda: ours() == theirs() and ["tcp", "5", f"127.0.0.1:{port}"] in ours())
        assert sorted(
            row["netid"] for row in host.json("network_connections", port=port, state="Listening")
        ) == ["tcp", "udp"]
        [row] = [
            row
            for row in host.json("network_connections", port=port, state="established")
            if row["peer_port"] == port
        ]
        assert row["processes"] == [{"name": "sleep", "pid": holder.pid, "fd": 0}]
        assert "`state`" in host.refusal("network_connections", state="open")
        server.close()


def test_arp_and_routes_show_what_ip_set_up(serve):
    host = serve(
        setup="""ip link add one type veth peer name two; ip link set two up; ip link set one up
        ip address add 192.0.2.1/24 dev one; ip route add default via 192.0.2.9 metric 7
        ip neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev one"""
    )
    assert host.json("network_arp") == [
        {
            "ip_address": "192.0.2.9",
            "hw_type": "0x1",
            "flags": "0x6",
            "hw_address": "02:00:00:00:00:09",
            "mask": "*",
            "device": "one",
        }
    ]
    assert host.json("network_arp", interface="two") == []
    routes = [
        [route[key] for key in ["destination", "gateway", "metric", "flags", "default"]]
        for route in host.read("network://routes")
    ]
    assert routes == [["0.0.0.0/0", "192.0.2.9", 7, "UG", True], ["192.0.2.0/24", "0.0.0.0", 0, "U", False]]


def test_interfaces_agree_with_psutil(host):
    assert {row["name"]: row["mtu"] for row in host.read("network://interfaces")} == {
        name: stats.mtu for name, stats in psutil.net_if_stats().items()
    }
    loopback = host.read("network://interfaces/lo")
    assert "127.0.0.1/8" in loopback["addresses"] and "loopback" in loopback["flags"]
    assert loopback["index"] == socket.if_nametoindex("lo") and len(loopback["statistics"]) == 8
    assert "no interface" in host.read_error("network://interfaces/../..")
