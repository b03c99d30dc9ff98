"""NATS users that are denied the gateway's subjects, or that sign in with a credentials file."""

import base64
import binascii
import json
import signal

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import Broker, wait_for
from harness.cluster import Nats, Postgres, is_ready
from harness.stack import Gateway, web

# The first bytes of keys, which make their first letters O, A, U and S.
OPERATOR, ACCOUNT, USER, SEED = 14 << 3, 0, 20 << 3, 18 << 3


@pytest.fixture(scope="module")
def postgres(binaries):
    with Broker(binaries) as broker:
        yield Postgres(broker)


def user_with(permissions):
    return f'authorization {{ users = [{{ user: u, password: "n@ts", permissions: {{ {permissions} }} }}] }}'


@pytest.mark.parametrize("denied", ['subscribe: {deny: "broker.>"}', 'publish: {deny: "broker.v1.to.>"}'])
def test_a_replica_that_is_denied_its_subjects_is_not_ready_until_it_is_allowed(broker, postgres, denied):
    nats = Nats(broker, config=user_with(denied))
    gateway = Gateway(broker, "--nats", nats.url, database=postgres.url)
    wait_for(lambda: "NATS denies" in web.get(f"{gateway.url}/readyz").text)
    assert "Permissions Violation" in gateway.log.read_text()
    (nats.folder / "nats.conf").write_text(user_with(""))
    nats.process.send_signal(signal.SIGHUP)
    wait_for(lambda: is_ready(gateway), 30)


def encode_key(data):
    checksum = binascii.crc_hqx(data, 0).to_bytes(2, "little")
    return base64.b32encode(data + checksum).decode().rstrip("=")


def encode_part(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Key:
    def __init__(self, kind):
        self.private = Ed25519PrivateKey.generate()
        self.public = encode_key(bytes([kind]) + self.private.public_key().public_bytes_raw())
        self.seed = encode_key(bytes([SEED | kind >> 5, (kind & 31) << 3]) + self.private.private_bytes_raw())

    def vouch(self, subject, **claims):
        """A JWT in which this key vouches for the key `subject`."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iss": self.public, "sub": subject.public, "nats": {"version": 2, **claims}}
        signed = ".".join(encode_part(json.dumps(part).encode()) for part in [header, body])
        return f"{signed}.{encode_part(self.private.sign(signed.encode()))}"


def test_a_credentials_file_signs_in_to_a_server_that_has_an_operator(broker, postgres):
    operator, account, user = Key(OPERATOR), Key(ACCOUNT), Key(USER)
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    config = f"""
        operator: "{operator.vouch(operator, type="operator")}"
        resolver: MEMORY
        resolver_preload: {{
            {account.public}: "{operator.vouch(account, type="account", limits={**unlimited, "conn": -1})}"
        }}"""
    url = f"nats://127.0.0.1:{Nats(broker, config=config).port}"
    parts = {"NATS USER JWT": account.vouch(user, type="user", **unlimited), "USER NKEY SEED": user.seed}
    file = broker.top / "user.creds"
    file.write_text(
        "".join(f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n" for name, text in parts.items())
    )

    without = Gateway(broker, "--nats", url, database=postgres.url)
    gateway = Gateway(broker, "--nats", url, "--nats-creds", file, database=postgres.url)
    wait_for(lambda: is_ready(gateway))
    assert not is_ready(without)
