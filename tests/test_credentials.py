import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support import Remote, joined, local, naive_sort, tree, write_random

from hetcdc.credentials import expiry_of
from hetcdc.testbed import start_cluster

PEM = serialization.Encoding.PEM
BOTH_USES = (x509.OID_SERVER_AUTH, x509.OID_CLIENT_AUTH)


def certificate(name, key, issuer=None, *extensions, days=100, ca=True):
    """`issuer` is a certificate and its key."""
    subject, now = x509.Name.from_rfc4514_string(name), datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer[0].subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=10),
        now + timedelta(days=days),
    )
    for extension in (x509.BasicConstraints(ca, None), *extensions):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer[1] if issuer else key, hashes.SHA256())


def own_authority(folder, issuer=None, **options):
    key = rsa.generate_private_key(65537, 2048)
    made = certificate(f"CN={folder}", key, issuer, **options)
    Path(folder).mkdir()
    Path(folder, "ca.crt").write_bytes(made.public_bytes(PEM))
    Path(folder, "ca.key").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )
    return made, key


def reissue(folder, name="hetcdc", uses=BOTH_USES, days=100):
    authority = x509.load_pem_x509_certificate(Path(folder, "ca.crt").read_bytes())
    signer, key = (serialization.load_pem_private_key(tree(folder)[file], None) for file in ("ca.key", "tls.key"))
    extensions = x509.SubjectAlternativeName([x509.DNSName(name)]), x509.ExtendedKeyUsage(uses)
    made = certificate(f"CN={name}", key, (authority, signer), *extensions, days=days, ca=False)
    Path(folder, "tls.crt").write_bytes(made.public_bytes(PEM))


def days_left(folder):
    return round((expiry_of(Path(folder)) - datetime.now(UTC)) / timedelta(days=1))


def restart(running, *workers, coordinator=False):
    for name in workers:
        running.processes.kill(name)
    if coordinator:
        running.processes.kill("coordinator")
        running.start_coordinator()
    for name in workers:
        running.start_worker(name)
    running.wait_until_ready()


def test_data_outlives_a_renewal_and_a_change_of_authority():
    data = write_random("in", 300, 200)
    with start_cluster([{}] * 2) as running:
        cluster = Remote(running)
        cluster.ok("put", "kept", "in")
        shutil.copytree(running.credentials, "old")
        local.ok("credentials", "renew", running.credentials, "--days", 5000)
        restart(running, "w1")
        assert len(cluster.json("status")["workers"]) == 2
        cluster.ok("sort", "dataset:kept", "-o", "mixed", "--credentials", "old")

        root = own_authority("root")
        own_authority("team", root)
        Path("team/ca.crt").write_bytes(tree("root")["ca.crt"] + tree("team")["ca.crt"])
        shutil.rmtree(running.credentials)
        local.ok("credentials", "init", running.credentials, "--authority", "team")
        restart(running, "w1", "w2", coordinator=True)
        cluster.ok("sort", "dataset:kept", "-o", "moved")
        assert "same --credentials" in cluster.refused("status", "--credentials", "old")
    assert joined("mixed") == joined("moved") == naive_sort(data)


def test_renewal_extends_the_authority_too_and_keeps_the_keys():
    local.ok("credentials", "init", "keys", "--days", 10)
    before = tree("keys")
    assert "renew" in local.refused("credentials", "check", "keys", "--days", 30)
    local.ok("credentials", "renew", "keys")
    local.ok("credentials", "check", "keys", "--days", 30)
    assert days_left("keys") == 3650
    assert {name for name, content in tree("keys").items() if content != before[name]} == {"ca.crt", "tls.crt"}


def test_an_expired_certificate_is_named_and_can_be_renewed():
    local.ok("credentials", "init", "keys")
    reissue("keys", days=-1)
    said = local.refused("status", "--coordinator", "127.0.0.1:1", "--credentials", "keys")
    assert "expired" in said and "credentials renew" in said
    local.ok("credentials", "renew", "keys")
    local.ok("credentials", "check", "keys")


@pytest.mark.parametrize("fault", [{"name": "other"}, {"uses": BOTH_USES[:1]}, {"uses": BOTH_USES[1:]}])
def test_a_certificate_that_members_would_refuse_is_explained(fault):
    local.ok("credentials", "init", "keys")
    reissue("keys")
    local.ok("credentials", "check", "keys")
    reissue("keys", **fault)
    assert "DNS name hetcdc, as both server and client" in local.refused("credentials", "check", "keys")


def test_an_own_authority_keeps_its_key_and_bounds_the_validity():
    own_authority("ours")
    before = tree("ours")
    local.ok("credentials", "init", "keys", "--authority", "ours", "--days", 5)
    assert set(tree("keys")) == {"ca.crt", "tls.crt", "tls.key"} and days_left("keys") == 5
    assert "--authority" in local.refused("credentials", "renew", "keys")
    local.ok("credentials", "renew", "keys", "--authority", "ours")
    assert days_left("keys") == 100 and tree("ours") == before
    local.ok("credentials", "init", "ours", "--authority", "ours")
    assert before.items() < tree("ours").items()


def test_an_unfit_authority_is_refused_before_anything_is_written():
    own_authority("expired", days=-1)
    own_authority("leaf", ca=False)
    own_authority("intermediate", own_authority("mixed"))
    shutil.copy("leaf/ca.key", "mixed")
    own_authority("garbled")
    Path("garbled/ca.key").write_text("no key")
    causes = {
        "expired": "expired on",
        "leaf": "CA:TRUE",
        "intermediate": "up to the root",
        "mixed": "do not belong together",
        "garbled": "RSA or ECDSA",
        "absent": "has no ca.key",
    }
    for folder, cause in causes.items():
        assert cause in local.refused("credentials", "init", "keys", "--authority", folder)
    assert "--days" in local.refused("credentials", "init", "keys", "--days", 0)
    assert not Path("keys").exists()


def test_nothing_replaces_a_cluster_s_authority():
    for folder in ("keys", "other"):
        local.ok("credentials", "init", folder, "--if-missing")
    before = tree("keys")
    local.ok("credentials", "init", "keys", "--if-missing")
    assert "lock a cluster out" in local.refused("credentials", "renew", "keys", "--authority", "other")
    assert tree("keys") == before
