"""Sorting from and to a real S3 server. Only the workers have its keys."""

import gzip
import json
import os
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from obstore.store import S3Store

from deploy.check.harness import attempt, claim, eventually, fetch, require, run, server
from hetcdc.testbed import Cluster, start_cluster

_ENDPOINT, _BUCKET, _REGION = "http://127.0.0.1:9000", "bucket", "us-east-1"
_KEY_ID, _SECRET, _WRONG_SECRET = "check", secrets.token_hex(20), secrets.token_hex(20)
_OBJECTS = 1100
"""A listing's page has 1,000."""


def main() -> None:
    with _minio() as store, start_cluster([{}] * 3) as cluster:
        os.environ.update(cluster.environment)
        run("hetcdc", "gen", "data", f"--size={_OBJECTS * 20}kB", "--file-sizes=20kB")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda path: store.put(f"prefix/{path.name}", path), Path("data").glob("*.tera")))
        require(len(store.list("prefix").collect()) == _OBJECTS, "the upload is incomplete")
        _restart_workers(cluster, _SECRET)
        with claim(f"it sorts {_OBJECTS} objects from S3 to S3"):
            said = run("hetcdc", "sort", "s3://bucket/prefix", "-o", "s3://bucket/out", "--report=report.json")
            _validate_output(store)
            _require_discreet(cluster, said + Path("report.json").read_text())
        with claim("it reads a glob of large text objects, and replaces an output only when told to"):
            _sort_text(store)
        with claim("a missing bucket is a clear error"):
            _require_refusal(cluster, "s3://absent/prefix", "s3://bucket/other", "absent", "no bucket")
            _require_refusal(cluster, "s3://bucket/prefix", "s3://absent/other", "absent", "no bucket")
        with claim("a wrong key is a clear error"):
            _restart_workers(cluster, _WRONG_SECRET)
            _require_refusal(cluster, "s3://bucket/prefix", "s3://bucket/other", "S3 refused access", "AWS_")


@contextmanager
def _minio() -> Iterator[S3Store]:
    settings = {"MINIO_ROOT_USER": _KEY_ID, "MINIO_ROOT_PASSWORD": _SECRET}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    with server("minio", "minio", "server", "--address", _ENDPOINT.removeprefix("http://"), "objects", env=settings):
        eventually("MinIO", lambda: fetch(f"{_ENDPOINT}/minio/health/cluster") == "")
        signed = f"--aws-sigv4 aws:amz:{_REGION}:s3 --user {_KEY_ID}:{_SECRET} -H x-amz-content-sha256:UNSIGNED-PAYLOAD"
        run("curl", "--silent", "--fail-with-body", *signed.split(), "--request", "PUT", f"{_ENDPOINT}/{_BUCKET}")
        yield S3Store(
            _BUCKET,
            endpoint=_ENDPOINT,
            region=_REGION,
            access_key_id=_KEY_ID,
            secret_access_key=_SECRET,
            client_options={"allow_http": True},
        )


def _restart_workers(cluster: Cluster, secret: str) -> None:
    settings = {
        "AWS_ACCESS_KEY_ID": _KEY_ID,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": _ENDPOINT,
        "AWS_REGION": _REGION,
        "AWS_ALLOW_HTTP": "true",
    }
    with mock.patch.dict(os.environ, settings):
        for name in cluster.workers:
            cluster.processes.kill(name)
            cluster.start_worker(name)
    cluster.wait_until_ready()


def _validate_output(store: S3Store) -> None:
    objects = {found["path"]: found["last_modified"] for found in store.list("out").collect()}
    require(objects.get("out/_SUCCESS") == max(objects.values()), f"_SUCCESS is missing or not last: {objects}")
    require(all(path.startswith("out/part-") for path in objects.keys() - {"out/_SUCCESS"}), list(objects))
    Path("out").mkdir()
    for path in objects:
        Path(path).write_bytes(store.get(path).bytes())
    json.loads(Path("out/_SUCCESS").read_text())
    run("hetcdc", "validate", "out", "--against", "data")


def _sort_text(store: S3Store) -> None:
    lines = [b"%d and some words to make the line longer\n" % (number * 7919 % 400_009) for number in range(400_000)]
    store.put("logs/2027/a b.log", b"".join(lines[1000:]))
    store.put("logs/2027/é.log.gz", gzip.compress(b"".join(lines[:1000])))
    store.put("logs/2027/notes.txt", b"not a log\n")
    command = "hetcdc", "sort", "s3://bucket/logs/*/*.log*", "-o", "s3://bucket/sorted"
    run(*command, "--reducers=5")
    require("--overwrite" in attempt(*command).stderr, "an earlier output was not refused")
    require(
        "would replace" in attempt(*command[:-1], "s3://bucket/logs", "--overwrite").stderr, "the input is unguarded"
    )
    run(*command, "--overwrite", "--reducers=2")
    parts = sorted(found["path"] for found in store.list("sorted").collect())[1:]
    require(b"".join(bytes(store.get(part).bytes()) for part in parts) == b"".join(sorted(lines)), f"{parts} are wrong")
    run("hetcdc", "put", "copy", "s3://bucket/sorted")
    run("hetcdc", "sort", "dataset:copy", "-o", "s3://bucket/one", "-u", "-k9", "--reducers=3")  # two parts are empty
    require(len(store.list("one").collect()) == 4, "empty parts are missing")


def _require_refusal(cluster: Cluster, source: str, target: str, *words: str) -> None:
    done = attempt("hetcdc", "sort", source, "-o", target)
    said = done.stdout + done.stderr
    _require_discreet(cluster, said)
    require(done.returncode and all(word in said for word in words), f"expected a failure with {words}: {said}")
    require("Traceback" not in said and "internal error" not in said, said)


def _require_discreet(cluster: Cluster, said: str) -> None:
    """The cluster's folder has the logs and the catalog."""
    files = {str(path): path.read_bytes() for path in cluster.processes.folder.rglob("*") if path.is_file()}
    for where, content in {"the client's output": said.encode(), **files}.items():
        require(_SECRET.encode() not in content and _WRONG_SECRET.encode() not in content, f"a secret is in {where}")
