"""`hosts`, with real clients, against names and addresses in a network namespace of the test's own."""

import shutil
import socket
import socketserver
import threading
from pathlib import Path

import pytest

from harness import NETWORK, TOOLS, needs_root, program, wait_for
from harness.backend import KEY, Daemon
from harness.cluster import Postgres
from harness.proxy import copy
from harness.stdio import sh
from sandbox.conftest import Owner
from sandbox.internet import NAMES, OWN, RESOLVER, Internet, namespace

pytestmark = needs_root
PRIVATE = ["db.corp.example", "private6.example.com", "metadata.example.com", "self.example.com"]
PROXY_PASSWORD = "sample-proxy-password"


class OwnerOnline(Owner):
    """Its daemon sees an /etc whose resolver is the namespace's."""

    def serve(self, *servers):
        broker, etc = self.daemon.broker, self.elsewhere / "etc"
        etc.mkdir()
        for name in ["passwd", "group", "ld.so.cache"]:
            shutil.copy(f"/etc/{name}", etc)
        (etc / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        (etc / "resolv.conf").write_text(f"nameserver {RESOLVER}\nsearch corp.example\n")
        (etc / "hosts").write_text("127.0.0.1 localhost\n10.1.2.4 printer # in the hall\n")
        own_etc = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
        broker.launch([*own_etc, broker.program, "run", "--backend", self.daemon.url, "--api-key", KEY])
        self.tunnel = self.daemon.accept(*servers)
        for _ in servers:
            self.tunnel.started()

    def output(self, *command, env=None):
        """What a program prints in the server's sandbox, also if it fails."""
        options = f"env=dict(os.environ, **{env or {}}), stdout=-1, stderr=-2, stdin=-3, text=True"
        return self.value(f"subprocess.run({list(map(str, command))}, {options}).stdout")


@pytest.fixture
def internet():
    with Internet() as internet:
        yield internet


@pytest.fixture
def owner(internet, broker):
    broker.env = {key: value for key, value in broker.env.items() if key not in NETWORK}
    return OwnerOnline(Daemon(broker))


@pytest.fixture(scope="module")
def musl_client(tmp_path_factory):
    built, root = tmp_path_factory.mktemp("musl") / "fetch", TOOLS / "debian/root/usr"
    headers, libraries = (next((root / folder).glob("*-linux-musl")) for folder in ["include", "lib"])
    source = Path(__file__).with_name("fetch.c")
    parts = [libraries / "crt1.o", source, libraries / "libc.a", "-lgcc"]
    sh("cc", "-static", "-nostdlib", "-nostdinc", "-isystem", headers, *parts, "-o", built)
    return built


def get(host):
    host = f"[{host}]" if ":" in host else host
    request = f"(c := __import__('http.client').client.HTTPConnection('{host}')).request('GET', '/')"
    return f"{request} or c.getresponse().read().decode()"


def test_by_default_it_has_the_public_internet_and_nothing_nearer(owner, abi, internet):
    owner.probe()
    for name in ["api.example.com", "six.example.com"]:
        assert owner.value(get(name)) == owner.value(get(NAMES[name])) == NAMES[name]
    internet.visits.clear()
    for name in PRIVATE:
        owner.denied(get(name), get(NAMES[name]))
    owner.denied(*map(get, ["::ffff:10.1.2.3", "64:ff9b::10.1.2.3", "printer", "localhost", "0", OWN]))
    assert internet.visits == []
    for host in ["db.corp.example:80", "169.254.169.254:80", "printer:80", "localhost:80"]:
        owner.advice(f"--host {host}")


def test_hosts_narrows_and_widens_and_other_names_reach_no_resolver(owner, abi, internet):
    owner.probe(hosts=["*.example.com:80", "db", "printer", "fd12::/16"])
    for name in ["api.example.com", "cdn.eu.example.com", "six.example.com", "private6.example.com"]:
        assert owner.value(get(name)) == NAMES[name]
    assert (owner.value(get("db")), owner.value(get("printer"))) == ("10.1.2.3", "10.1.2.4")

    internet.visits.clear()
    owner.denied(get("metadata.example.com"), get("self.example.com"), get(NAMES["other.example.org"]))
    owner.denied("socket.create_connection(('api.example.com', 81))")
    for name in ["other.example.org", "a-secret.example.org", "example.com"]:
        assert owner.error(get(name)) == "gaierror"
    assert "not known" in owner.output(
        "python", "-c", f"{get('a-secret.test')}", env={"RES_OPTIONS": "use-vc"}
    )
    assert internet.visits == []
    assert not [name for name in internet.asked if "example.org" in name or "secret" in name]
    owner.advice("--host other.example.org")


def test_real_clients_reach_listed_hosts_and_no_others(owner, abi, internet, musl_client):
    musl = shutil.copy(musl_client, owner.elsewhere)
    owner.probe(hosts=["api.example.com", "six.example.com"], read=[TOOLS, musl])
    fetch = "fetch(`http://${process.argv[1]}/`)"
    c_ares = "dns.promises.resolve(process.argv[1], process.argv[1][0] == 's' ? 'AAAA' : 'A')"
    by_address = ".then(([a]) => fetch(a.includes(':') ? `http://[${a}]/` : `http://${a}/`))"
    urllib = "import sys, urllib.request as r; r.urlopen('http://' + sys.argv[1])"
    clients = {
        "Node": lambda name: owner.output("node", "-e", fetch, name),
        "c-ares": lambda name: owner.output("node", "-e", c_ares + by_address, name),
        "Python": lambda name: owner.output("python", "-c", urllib, name),
        "DNS over TCP": lambda name: owner.output(
            "python", "-c", urllib, name, env={"RES_OPTIONS": "use-vc"}
        ),
        "Go": lambda name: owner.output(
            program("hey"), "-n=1", "-c=1", f"http://{name}/", env={"GODEBUG": "netdns=go"}
        ),
        "musl": lambda name: owner.output(musl, name),
    }
    for client, visit in clients.items():
        internet.visits.clear()
        said = [visit(name) for name in ["api.example.com", "six.example.com", "other.example.org"]]
        assert internet.visits == [NAMES["api.example.com"], NAMES["six.example.com"]], (client, said)
    assert not [name for name in internet.asked if "other" in name]


def test_psql_reaches_the_database_that_the_rule_names(owner, abi, broker):
    database = Postgres(broker)
    owner.serve(
        owner.allow_probe(hosts=[f"self.example.com:{database.port}"], read=[TOOLS]),
        owner.allow_probe("other", read=[TOOLS]),
    )
    psql = [str(program("psql")), f"postgres://broker@self.example.com:{database.port}/postgres", "-Atc"]
    assert owner.output(*psql, "select 6 * 7") == "42\n"
    assert owner.value(f"subprocess.call({psql} + ['select 1'], stdout=-3)", "other") == 2
    owner.advice(f"--host localhost:{database.port}", "other")


def test_udp_goes_to_allowed_hosts_only(owner, abi):
    owner.probe()
    echo = (NAMES["api.example.com"], 7)
    assert owner.run(f"""
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.sendto(b'one', {echo}); udp.sendmsg([b't', b'wo'], [], 0, {echo})
        result = [udp.recvfrom(9), udp.recvmsg(2)[::3]]
        udp.connect({echo}); udp.send(b'three')
        result += [udp.recv(9), udp.getpeername()]
    """) == [["b'one'", list(echo)], ["b'tw'", list(echo)], "b'three'", list(echo)]
    owner.denied("udp.sendto(b'x', ('10.1.2.3', 7))", "udp.bind(('', 5000))")


@pytest.mark.parametrize("rule", [{}, {"network": True}], ids=["default", "anywhere"])
def test_no_other_machine_reaches_what_it_opens(owner, abi, internet, rule):
    owner.probe(**rule)
    ports = owner.run(f"""
        listeners = [socket.create_server((host, 0)) for host in ['', '{OWN}']] + [socket.socket()]
        listeners.append(socket.create_server(('', 0), family=socket.AF_INET6, dualstack_ipv6=True))
        listeners[2].listen()
        result = [listener.getsockname()[1] for listener in listeners]
    """)
    owner.denied(
        "listeners[0].setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'')",
        "(s := socket.socket()).setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'near'), s.listen()",
    )
    socket.create_connection(("127.0.0.1", ports[0])).close()
    with namespace(internet.other_machine):
        socket.create_connection((OWN, 80)).close()
        for port in ports:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((OWN, port))


class Socks(socketserver.StreamRequestHandler):
    """A SOCKS5 proxy that wants a password, and takes names only."""

    rbufsize = 0

    def handle(self):
        def counted():
            return self.rfile.read(self.rfile.read(1)[0]).decode()

        self.rfile.read(1), counted()
        self.wfile.write(b"\5\2")
        assert (self.rfile.read(1), counted(), counted()) == (b"\1", "me", PROXY_PASSWORD)
        self.wfile.write(b"\1\0")
        assert self.rfile.read(4) == b"\5\1\0\3"
        with socket.create_connection((NAMES[counted()], int.from_bytes(self.rfile.read(2)))) as site:
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            threading.Thread(target=copy, args=[self.connection, site], daemon=True).start()
            copy(site, self.connection)


@pytest.fixture(params=["http", "socks5"])
def proxy(request, owner, internet):
    """The owner's proxy, which wants a password. It resolves names itself, and would connect anywhere."""
    broker, address = owner.daemon.broker, (NAMES["proxy.corp.example"], 3128)
    if request.param == "socks5":
        internet.serve(socketserver.ThreadingTCPServer(address, Socks))
    else:
        settings = owner.write(
            "tinyproxy.conf", f"Port 3128\nListen {address[0]}\nBasicAuth me {PROXY_PASSWORD}\n"
        )
        hosts = owner.write("hosts", "".join(f"{address} {name}\n" for name, address in NAMES.items()))
        own_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
        broker.launch([*own_hosts, program("tinyproxy"), "-d", "-c", settings])
        wait_for(lambda: socket.socket().connect_ex(address) == 0)
    url = f"{request.param}://me:{PROXY_PASSWORD}@proxy:3128"
    # tunneld dials the backend on loopback, and so has no use for the proxy.
    return {"HTTP_PROXY": url, "http_proxy": url, "HTTPS_PROXY": url}


def through_proxy(host, tunnel):
    """Returns the status and the body, of a plain request or of one through a tunnel."""
    return f"""
        import http.client
        connection = http.client.HTTPConnection(os.environ['HTTPS_PROXY'].removeprefix('http://'))
        if {tunnel}:
            connection.set_tunnel('{host}', 80)
        try:
            connection.request('POST', '/' if {tunnel} else 'http://{host}/', b' body')
            result = [(response := connection.getresponse()).status, response.read().decode()]
        except OSError as error:
            result = [int(str(error).split(': ')[1][:3])]
    """


@pytest.mark.parametrize("hosts", [["public"], ["api.example.com"]], ids=["public", "named"])
def test_a_proxy_works_and_is_no_way_round_hosts(owner, abi, internet, proxy, hosts):
    owner.probe(hosts=hosts, env=proxy, read=[TOOLS])
    assert PROXY_PASSWORD not in str(owner.value("dict(os.environ)"))
    closed = [*PRIVATE, "10.1.2.3", "localhost", "intranet", "wiki.corp", "0x7f000001"]
    closed += [] if hosts == ["public"] else ["other.example.org", NAMES["other.example.org"]]
    for tunnel in [False, True]:
        assert owner.run(through_proxy("api.example.com", tunnel)) == [200, "93.184.216.34 body"]
        for host in closed:
            assert owner.run(through_proxy(host, tunnel))[0] in (400, 403), host
    # Debian's httpx would load certificates from /etc, which has none here. The request has no TLS.
    get = "import httpx; print(httpx.get('http://api.example.com/', verify=False).status_code)"
    assert owner.output("python", "-c", get) == "200\n"
    stand_in = owner.value("os.environ['HTTP_PROXY']")
    assert "[200]" in owner.output(program("hey"), "-n=1", "-c=1", "-x", stand_in, "http://api.example.com/")
    owner.denied("socket.create_connection(('10.0.0.8', 3128))")

    # A second request on the connection goes nowhere.
    owner.run("""
        raw = socket.create_connection(('127.77.0.1', 3128))
        request = b'GET http://%s/ HTTP/1.1\\r\\n\\r\\n'
        raw.sendall(request % b'api.example.com' + request % b'10.1.2.3')
        raw.makefile('rb').read()
    """)
    assert internet.visits == [NAMES["api.example.com"]] * 5
