"""`--acme`, against a real ACME server."""

import re
import stat

import pytest

from accounts.people import PASSWORD, Visitor
from harness import wait_for
from harness.acme import Pebble
from harness.cluster import Postgres
from harness.stack import Gateway


def start(broker, pebble, **settings):
    return Gateway(broker, *pebble.options, port=pebble.port, public_url=pebble.public_url, **settings)


def restart(gateway):
    gateway.kill()
    gateway.start()


def refusal(broker, pebble, *options, port=None):
    """What a first start prints as it fails. `options` take the place of the right ones."""
    right = {
        "--listen": f"127.0.0.1:{port or pebble.port}",
        "--public-url": pebble.public_url,
        "--acme-directory": pebble.directory,
    }
    kept = [word for pair in right.items() if pair[0] not in options for word in pair]
    done = broker.run("gateway", "serve", "--acme", *kept, *options, check=False)
    assert done.returncode != 0 and done.stdout == ""
    return done.stderr


def test_an_empty_gateway_gets_a_certificate_and_keeps_it_privately_across_restarts(broker):
    pebble = Pebble(broker, broker.reserve_port())
    gateway = start(broker, pebble)
    first = pebble.served()
    link = wait_for(lambda: [line for line in gateway.log.read_text().split() if "/link?" in line])[0]
    assert link.startswith(pebble.public_url)
    assert Visitor(gateway.url).follow(link, name="ann", password=PASSWORD).is_signed_in()

    (folder,) = (gateway.data / "acme").iterdir()
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]}
    assert modes == {folder.name: 0o700, "account.key": 0o600, "localhost.pem": 0o600}
    restart(gateway)
    assert pebble.served() == first and pebble.orders() == 1
    pebble.kill()
    restart(gateway)
    assert pebble.served() == first and "PRIVATE KEY" not in gateway.log.read_text()


def test_it_is_renewed_and_the_old_one_is_kept_while_that_fails(broker):
    pebble = Pebble(broker, broker.reserve_port(), lifetime=4)
    gateway = start(broker, pebble)

    def served():
        return pebble.served(verify=False)

    def fails_for(reason):
        pattern = f"keeping the old certificate.*{reason}"
        wait_for(lambda: re.search(pattern, gateway.log.read_text()), 60)

    first = served()
    wait_for(lambda: served() != first, 60)
    pebble.kill()
    fails_for("can't talk to the certificate authority")
    old = served()
    assert old.public_key() != first.public_key()
    pebble.dns.address = None
    pebble.start()
    restart(gateway)
    fails_for("point every DNS record of localhost")
    assert served() == old
    pebble.dns.address = "127.0.0.1"
    wait_for(lambda: served() != old, 60)


def test_a_damaged_certificate_is_replaced_with_the_same_account(broker):
    pebble = Pebble(broker, broker.reserve_port(), reuses_checks=True)
    gateway = start(broker, pebble, database=Postgres(broker).url)
    first = pebble.served()
    (file,) = gateway.data.glob("acme/*/localhost.pem")
    file.write_text(file.read_text()[:300])
    # Only the account that has been checked can get a certificate now.
    pebble.dns.address = None
    restart(gateway)
    assert pebble.served() != first and "localhost.pem is damaged" in gateway.log.read_text()


def test_another_directory_gets_another_certificate(broker):
    staging = Pebble(broker, broker.reserve_port())
    start(broker, staging).kill()
    real = Pebble(broker, staging.port)
    start(broker, real)
    assert real.served() and real.orders() == 1


def test_a_gateway_that_waits_for_the_authority_can_be_stopped(broker):
    pebble = Pebble(broker, broker.reserve_port())
    pebble.process.suspend()
    gateway = start(broker, pebble, wait=False)
    wait_for(lambda: list(gateway.data.glob("acme/*/account.key")), 60)
    gateway.process.terminate()
    assert gateway.process.wait(60) == 0


def test_a_first_order_that_fails_gets_one_message_with_its_fix(broker):
    pebble = Pebble(broker, broker.reserve_port(), domainBlocklist=["blocked.test"])
    elsewhere = broker.reserve_port()
    said = [
        (refusal(broker, pebble, port=elsewhere), f"let its port 443 reach --listen 127.0.0.1:{elsewhere}"),
        (refusal(broker, pebble, "--public-url", "https://blocked.test"), "give --public-url a name"),
        (refusal(broker, pebble, "--acme-directory", f"{pebble.directory}ectory"), "its answer is not ACME"),
        (refusal(broker, pebble, "--acme-directory", f"https://127.0.0.1:{elsewhere}"), "can reach it"),
    ]
    pebble.dns.address = None
    said.append((refusal(broker, pebble), "point every DNS record of localhost at this machine"))
    del broker.env["BROKER_CA_FILE"]
    said.append((refusal(broker, pebble), "name its file in BROKER_CA_FILE"))
    for text, fix in said:
        assert fix in text and len(text.splitlines()) == 1


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        (["--public-url", "https://127.0.0.1"], "with a DNS name"),
        (["--public-url", "http://localhost"], "an https --public-url"),
        (["--acme-directory", "http://127.0.0.1:1"], "must be an https URL"),
        (["--nats", "nats://127.0.0.1:1"], "let the load balancer hold the certificate"),
        (["--behind-proxy"], "cannot be used with"),
        (["--tls-cert", "a.pem", "--tls-key", "a.pem"], "cannot be used with"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_options_that_cannot_work_are_refused_before_any_order(broker, options, fix):
    pebble = Pebble(broker, broker.reserve_port())
    assert fix in refusal(broker, pebble, *options) and pebble.orders() == 0
