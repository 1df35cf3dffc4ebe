"""A cluster's credentials: a certificate authority, and a certificate from it that members present to each other."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hetcdc.errors import AlreadyExists, BadInput

if TYPE_CHECKING:
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

type _Key = EllipticCurvePrivateKey | RSAPrivateKey

CLUSTER_NAME = "hetcdc"
"""Addresses change, so this is the name that TLS verifies."""
DEFAULT_DAYS = 3650
_MAX_DAYS = 36_500
_CLOCK_SKEW = timedelta(days=1)
_OWN_AUTHORITY = f"CN={CLUSTER_NAME} authority "

_FILES = _AUTHORITY, _CERTIFICATE, _KEY = ("ca.crt", "tls.crt", "tls.key")
_AUTHORITY_KEY = "ca.key"


class Credentials(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


class _Authority(NamedTuple):
    chain: list[x509.Certificate]
    """The certificate of `key` comes first."""
    key: _Key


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
    credentials = Credentials(*((folder / name).read_bytes() for name in _FILES))
    _check(folder)
    return credentials


def has_credentials(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _FILES)


def create_credentials(folder: Path, authority: Path | None = None, days: int = DEFAULT_DAYS) -> None:
    """Without the folder of an authority, it makes one, whose key goes into `folder` too."""
    from cryptography.hazmat.primitives.asymmetric import ec

    # An authority may be given in the very folder that is to hold the credentials.
    in_place = authority is not None and authority.resolve() == folder.resolve()
    for name in (_CERTIFICATE, _KEY) if in_place else (*_FILES, _AUTHORITY_KEY):
        if (folder / name).exists():
            raise AlreadyExists(
                f"{folder / name} already exists, and replacing it would lock a cluster out; "
                "name another folder, or use `hetcdc credentials renew`"
            )
    end, key = _end_of(days), ec.generate_private_key(ec.SECP256R1())
    if authority:
        signer = _read_authority(authority, end)
    else:
        signer = _own_authority(_OWN_AUTHORITY + os.urandom(4).hex(), ec.generate_private_key(ec.SECP256R1()), end)
    files = {_KEY: _private_pem(key), **_certificates(signer, key, end)}
    _write(folder, files if authority else {_AUTHORITY_KEY: _private_pem(signer.key), **files})


def renew_credentials(folder: Path, authority: Path | None = None, days: int = DEFAULT_DAYS) -> None:
    """No key changes, so old and new certificates accept each other, and members can restart one by one."""
    end = _end_of(days)
    signer = _read_authority(authority or folder, end)
    trusted = _read_certificates(folder / _AUTHORITY)
    if not any(_is_for(certificate, signer.key) for certificate in trusted):
        raise BadInput(
            f"{folder} does not trust the authority in {authority}, so renewing would lock a cluster out; "
            "to change authority, use `hetcdc credentials init` on another folder"
        )
    files = _certificates(signer, _read_key(folder / _KEY), end)
    others = [certificate for certificate in trusted if not _is_for(certificate, signer.key)]
    _write(folder, files | {_AUTHORITY: _pem(signer.chain[0], *others)})


def expiry_of(folder: Path) -> datetime:
    """When the certificate or its authority ends, whichever is first."""
    chain = _read_certificates(folder / _CERTIFICATE)
    issuers = [known for known in _read_certificates(folder / _AUTHORITY) if known.subject == chain[-1].issuer]
    own = min(certificate.not_valid_after_utc for certificate in chain)
    return min(own, max((issuer.not_valid_after_utc for issuer in issuers), default=own))


def _check(folder: Path) -> None:
    """Shake hands with ourselves, in memory. gRPC reports any fault in the files only as a failure to connect."""
    import ssl

    client, server = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        for context in (client, server):
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(folder / _AUTHORITY)
            context.load_cert_chain(folder / _CERTIFICATE, folder / _KEY, password="")
        ends = client.wrap_bio(down, up, server_hostname=CLUSTER_NAME), server.wrap_bio(up, down, server_side=True)
        for end in ends * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError as error:
        cure = (
            "run `hetcdc credentials renew`"
            if "expired" in error.verify_message
            else f"{_CERTIFICATE} must be for the DNS name {CLUSTER_NAME}, as both server and client, "
            f"and lead to a root in {_AUTHORITY}"
        )
        raise BadInput(f"the credentials in {folder} are not valid ({error.verify_message}); {cure}") from None
    except ssl.SSLError as error:
        raise BadInput(f"the credentials in {folder} are damaged or do not belong together: {error}") from None


def _end_of(days: int) -> datetime:
    if not 1 <= days <= _MAX_DAYS:
        raise BadInput(f"--days must be from 1 to {_MAX_DAYS}, not {days}")
    return datetime.now(UTC) + timedelta(days=days)


def _own_authority(name: str, key: _Key, end: datetime) -> _Authority:
    from cryptography import x509

    subject = x509.Name.from_rfc4514_string(name)
    return _Authority([_sign(subject, key, subject, key, end)], key)


def _read_authority(folder: Path, end: datetime) -> _Authority:
    """An authority that hetcdc made is extended to `end`. Anyone else's is taken as it is."""
    from cryptography import x509

    if not (folder / _AUTHORITY_KEY).is_file():
        raise BadInput(f"{folder} has no {_AUTHORITY_KEY}; pass --authority with the folder that has it")
    key, chain = _read_key(folder / _AUTHORITY_KEY), _read_certificates(folder / _AUTHORITY)
    chain.sort(key=lambda certificate: not _is_for(certificate, key))
    own = chain[0]
    if not _is_for(own, key):
        raise BadInput(f"{_AUTHORITY} and {_AUTHORITY_KEY} in {folder} do not belong together")
    if (name := own.subject.rfc4514_string()).startswith(_OWN_AUTHORITY) and own.issuer == own.subject:
        return _own_authority(name, key, max(end, own.not_valid_after_utc))
    if not any(isinstance(each.value, x509.BasicConstraints) and each.value.ca for each in own.extensions):
        raise BadInput(f"{folder / _AUTHORITY} is not an authority's certificate: it lacks CA:TRUE")
    if own.not_valid_after_utc < datetime.now(UTC):
        raise BadInput(f"{folder / _AUTHORITY} expired on {own.not_valid_after_utc:%Y-%m-%d}; renew it first")
    if not any(certificate.issuer == certificate.subject for certificate in chain):
        raise BadInput(f"{folder / _AUTHORITY} is an intermediate authority; append its chain, up to the root")
    return _Authority(chain, key)


def _certificates(signer: _Authority, key: _Key, end: datetime) -> dict[str, bytes]:
    from cryptography import x509
    from cryptography.x509.oid import ExtendedKeyUsageOID

    issuer = signer.chain[0]
    member = _sign(
        x509.Name.from_rfc4514_string(f"CN={CLUSTER_NAME}"),
        key,
        issuer.subject,
        signer.key,
        min(end, issuer.not_valid_after_utc),
        x509.SubjectAlternativeName([x509.DNSName(CLUSTER_NAME)]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
    )
    return {_AUTHORITY: _pem(*signer.chain), _CERTIFICATE: _pem(member)}


def _sign(
    subject: x509.Name, key: _Key, issuer: x509.Name, issuer_key: _Key, end: datetime, *extensions: x509.ExtensionType
) -> x509.Certificate:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes

    builder = x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.now(UTC) - _CLOCK_SKEW,
        not_valid_after=end,
    ).add_extension(x509.BasicConstraints(ca=key is issuer_key, path_length=None), critical=True)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer_key, hashes.SHA256())


def _is_for(certificate: x509.Certificate, key: _Key) -> bool:
    return certificate.public_key() == key.public_key()


def _read_certificates(path: Path) -> list[x509.Certificate]:
    from cryptography import x509

    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise BadInput(f"{path} is not a PEM certificate") from None


def _read_key(path: Path) -> _Key:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
            return key
    raise BadInput(f"{path} must be an RSA or ECDSA key, in PEM and without a password")


def _pem(*certificates: x509.Certificate) -> bytes:
    from cryptography.hazmat.primitives.serialization import Encoding

    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def _private_pem(key: _Key) -> bytes:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _write(folder: Path, files: dict[str, bytes]) -> None:
    """Each file changes at once, so a service that starts meanwhile never reads half of one."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        new = folder / f".{name}.new"
        new.unlink(missing_ok=True)
        new.touch(mode=0o600, exist_ok=False)
        if not name.endswith(".key"):
            new.chmod(0o644)  # whatever the umask: root renews what a service's user reads
        with new.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        new.replace(folder / name)
