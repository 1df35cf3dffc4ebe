"""What the coordinator must not forget, in SQLite."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hetcdc.errors import BadState
from hetcdc.v1.storage_pb2 import Dataset

VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE datasets (name TEXT PRIMARY KEY, body BLOB NOT NULL) STRICT;
-- Workers are told to delete only what is listed here, so a new coordinator never deletes anything.
CREATE TABLE garbage (dataset_id TEXT, worker_id TEXT, PRIMARY KEY (dataset_id, worker_id)) STRICT;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Catalog:
    def __init__(self, folder: Path) -> None:
        path = folder / "catalog.sqlite"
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

    def begin(self, dataset: Dataset) -> None:
        """Until it is committed, a dataset is garbage. A crash in between leaves nothing behind."""
        with self._db:
            self._add_garbage(dataset)

    def commit(self, dataset: Dataset, replacing: Dataset | None) -> None:
        with self._db:
            self._db.execute("DELETE FROM garbage WHERE dataset_id = ?", (dataset.id,))
            self._db.execute("REPLACE INTO datasets VALUES (?, ?)", (dataset.name, dataset.SerializeToString()))
            if replacing:
                self._add_garbage(replacing)

    def remove(self, dataset: Dataset) -> None:
        with self._db:
            self._db.execute("DELETE FROM datasets WHERE name = ?", (dataset.name,))
            self._add_garbage(dataset)

    def garbage_on(self, worker_id: str) -> list[str]:
        return [id for (id,) in self._db.execute("SELECT dataset_id FROM garbage WHERE worker_id = ?", (worker_id,))]

    def collected(self, dataset_id: str, worker_id: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM garbage WHERE dataset_id = ? AND worker_id = ?", (dataset_id, worker_id))

    def _add_garbage(self, dataset: Dataset) -> None:
        self._db.executemany("REPLACE INTO garbage VALUES (?, ?)", [(dataset.id, slot.id) for slot in dataset.slots])
