"""A private CA, for servers on loopback."""

import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    """Its certificate is in `file`."""

    def __init__(self, folder):
        self.folder, self.key, self.file = folder, ec.generate_private_key(ec.SECP256R1()), folder / "ca.pem"
        self.file.write_bytes(self._sign("Test CA", self.key, x509.BasicConstraints(True, None)))

    def _sign(self, subject, key, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ["Test CA", subject])
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - day, now + day)
        return builder.add_extension(extension, False).sign(self.key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, host="localhost", address="127.0.0.1"):
        """Returns one file with a certificate for `host` and `address`, and its key."""
        key, path = ec.generate_private_key(ec.SECP256R1()), self.folder / f"{host}.pem"
        names = [x509.DNSName(host), x509.IPAddress(ipaddress.ip_address(address))]
        secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        path.write_bytes(self._sign(host, key, x509.SubjectAlternativeName(names)) + secret)
        return path

    def server(self, host="localhost", address="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(host, address))
        return context
