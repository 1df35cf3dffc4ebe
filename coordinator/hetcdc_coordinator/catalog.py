"""What the coordinator must not forget, in SQLite."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hetcdc.errors import BadState
from hetcdc.v1.job_pb2 import Job, JobSpec, Report
from hetcdc.v1.storage_pb2 import Dataset

VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE datasets (name TEXT PRIMARY KEY, body BLOB NOT NULL) STRICT;
-- The worker may hold bytes of the dataset that it no longer needs. Workers are told to delete only what is
-- listed here, so a new coordinator never deletes anything.
CREATE TABLE garbage (dataset_id TEXT, worker_id TEXT, PRIMARY KEY (dataset_id, worker_id)) STRICT;
-- A job has a spec until it ends, and a report from when it begins to commit.
CREATE TABLE jobs (id TEXT UNIQUE NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL, spec BLOB, report BLOB) STRICT;
-- Those that are live or are expected back.
CREATE TABLE workers (id TEXT PRIMARY KEY, name TEXT UNIQUE NOT NULL, has_local_files INTEGER NOT NULL) STRICT;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class KnownWorker(NamedTuple):
    id: str
    name: str
    has_local_files: bool


class Catalog:
    def __init__(self, folder: Path) -> None:
        self._path = path = folder / "catalog.sqlite"
        try:
            self._db = sqlite3.connect(path)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise BadState(
                    f"{path} has schema {version}, and this coordinator reads up to {VERSION}; upgrade hetcdc"
                )
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            if version == 0:
                self._db.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise BadState(f"cannot open the catalog {path}: {error}") from None

    def close(self) -> None:
        self._db.close()

    def datasets(self) -> Iterator[Dataset]:
        return (Dataset.FromString(body) for (body,) in self._db.execute("SELECT body FROM datasets"))

    def suspect(self, dataset_id: str, worker_ids: Iterable[str]) -> None:
        """Called before replicas are written, so that a crash leaves none behind that nobody knows of."""
        with self._changing():
            self._db.executemany("REPLACE INTO garbage VALUES (?, ?)", [(dataset_id, id) for id in worker_ids])

    def commit(self, dataset: Dataset, replacing: Dataset | None) -> None:
        """What it replaces may be an earlier placement of the same dataset."""
        with self._changing():
            if not replacing or replacing.id != dataset.id:
                self._db.execute("DELETE FROM garbage WHERE dataset_id = ?", (dataset.id,))
            self._db.execute("REPLACE INTO datasets VALUES (?, ?)", (dataset.name, dataset.SerializeToString()))
            if replacing:
                self._add_garbage(replacing)

    def remove(self, dataset: Dataset) -> None:
        with self._changing():
            self._db.execute("DELETE FROM datasets WHERE name = ?", (dataset.name,))
            self._add_garbage(dataset)

    def garbage_on(self, worker_id: str) -> list[str]:
        return [id for (id,) in self._db.execute("SELECT dataset_id FROM garbage WHERE worker_id = ?", (worker_id,))]

    def collected(self, dataset_id: str, worker_id: str) -> None:
        with self._changing():
            self._db.execute("DELETE FROM garbage WHERE dataset_id = ? AND worker_id = ?", (dataset_id, worker_id))

    def jobs(self) -> list[tuple[Job, str, JobSpec | None, Report | None]]:
        return [
            (
                Job.FromString(body),
                key,
                JobSpec.FromString(spec) if spec else None,
                Report.FromString(report) if report else None,
            )
            for body, key, spec, report in self._db.execute("SELECT body, key, spec, report FROM jobs ORDER BY rowid")
        ]

    def add_job(self, job: Job, key: str, spec: JobSpec) -> None:
        with self._changing():
            row = job.id, key, job.SerializeToString(), spec.SerializeToString()
            self._db.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, NULL)", row)

    def begin_commit(self, job_id: str, report: Report) -> None:
        with self._changing():
            self._db.execute("UPDATE jobs SET report = ? WHERE id = ?", (report.SerializeToString(), job_id))

    def end_job(self, job: Job, remembered: int) -> None:
        with self._changing():
            self._db.execute(
                "UPDATE jobs SET body = ?, spec = NULL, report = NULL WHERE id = ?", (job.SerializeToString(), job.id)
            )
            self._db.execute(
                "DELETE FROM jobs WHERE spec IS NULL AND rowid <= (SELECT max(rowid) FROM jobs) - ?", (remembered,)
            )

    def workers(self) -> list[KnownWorker]:
        return [KnownWorker(*row) for row in self._db.execute("SELECT * FROM workers")]

    def add_worker(self, worker: KnownWorker) -> None:
        """It takes the place of any other with its name."""
        with self._changing():
            self._db.execute("REPLACE INTO workers VALUES (?, ?, ?)", worker)

    def forget_worker(self, worker_id: str) -> None:
        with self._changing():
            self._db.execute("DELETE FROM workers WHERE id = ?", (worker_id,))

    def _add_garbage(self, dataset: Dataset) -> None:
        self._db.executemany("REPLACE INTO garbage VALUES (?, ?)", [(dataset.id, slot.id) for slot in dataset.slots])

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.OperationalError as error:
            raise BadState(f"the coordinator cannot write its catalog {self._path}: {error}") from None
