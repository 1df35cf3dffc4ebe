"""A cluster's credentials: a certificate authority, and one certificate that all its members use."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from hetcdc.errors import AlreadyExists, BadInput

CLUSTER_NAME = "hetcdc"
"""Addresses change, so this is the name that TLS verifies."""
_VALIDITY = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)


class Credentials(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


_FILES = ("ca.crt", "tls.crt", "tls.key")
_AUTHORITY_KEY = "ca.key"


def choose_credentials(folder: Path | None, insecure: bool) -> Credentials | None:
    """Exactly one of the two must be given. None means no TLS."""
    if folder and insecure:
        raise BadInput("pass --credentials DIR or --insecure, not both")
    if insecure:
        return None
    if not folder:
        raise BadInput(
            "pass --credentials DIR (make one with `hetcdc credentials init DIR`), "
            "or --insecure on a network where anyone may run code on the cluster"
        )
    for name in _FILES:
        if not (folder / name).is_file():
            raise BadInput(f"{folder} has no {name}; make credentials with `hetcdc credentials init DIR`")
    _check(*(folder / name for name in _FILES))
    return Credentials(*((folder / name).read_bytes() for name in _FILES))


def _check(authority: Path, certificate: Path, key: Path) -> None:
    """gRPC reports a damaged file only as a failure to connect."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(authority)
        context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        raise BadInput(f"the credentials in {key.parent} are damaged or do not belong together: {error}") from None


def create_credentials(folder: Path) -> None:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID

    for name in (*_FILES, _AUTHORITY_KEY):
        if (folder / name).exists():
            raise AlreadyExists(
                f"{folder / name} already exists, and replacing it would lock a cluster out; name another folder"
            )
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    authority_name = f"{CLUSTER_NAME} authority {os.urandom(4).hex()}"

    def issue(subject: str, subject_key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={authority_name}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key=subject_key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _CLOCK_SKEW,
            not_valid_after=now + _VALIDITY,
        ).add_extension(x509.BasicConstraints(ca=subject_key is authority_key, path_length=None), critical=True)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def private(secret: ec.EllipticCurvePrivateKey) -> bytes:
        return secret.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    member = issue(CLUSTER_NAME, key, x509.SubjectAlternativeName([x509.DNSName(CLUSTER_NAME)]), usage)
    contents = (issue(authority_name, authority_key), member, private(key), private(authority_key))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in zip((*_FILES, _AUTHORITY_KEY), contents, strict=True):
        (folder / name).touch(mode=0o600 if name.endswith(".key") else 0o644, exist_ok=False)
        (folder / name).write_bytes(content)
