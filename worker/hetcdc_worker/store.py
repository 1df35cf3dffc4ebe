"""The data folder: the worker's id, its replicas, and scratch space for jobs."""

import asyncio
import os
import re
import secrets
import shutil
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from xxhash import xxh3_64_intdigest

from hetcdc.errors import Aborted, BadInput, BadState, DataLoss
from hetcdc.sources import Joined, Source
from hetcdc.v1.worker_pb2 import Piece
from hetcdc_worker.packs import SUFFIX, Pack, PackWriter, sync_folder
from hetcdc_worker.threads import in_thread


class _Gap:
    def read_into(self, position: int, out: memoryview, /) -> None:
        raise DataLoss("a replica that the catalog lists is missing from the data folder")


class IncomingReplicas:
    """Where an upload's pieces go."""

    def __init__(self, writer: PackWriter) -> None:
        self._writer = writer

    async def accept(self, header: Piece, payload: memoryview) -> None:
        await in_thread(self._append, header, payload)

    def _append(self, header: Piece, payload: memoryview) -> None:
        if len(payload) != header.extent.length or xxh3_64_intdigest(payload) != header.checksum:
            raise DataLoss("a replica was damaged on the way; try again")
        self._writer.append(header.extent.position, payload)


class Store:
    def __init__(self, folder: Path) -> None:
        self._replicas = folder / "replicas"
        self.scratch = folder / "scratch"
        self._dropped: deque[str] = deque(maxlen=1000)
        id_file = folder / "worker-id"
        if not id_file.exists():
            if self.scratch.exists():  # it is emptied at every start, so it must be ours
                raise BadState(f"{folder} has a folder named scratch that no worker made; choose another --data-dir")
            with id_file.with_suffix(".new").open("w") as new:
                print(secrets.token_hex(8), file=new, flush=True)
                os.fsync(new.fileno())
            id_file.with_suffix(".new").rename(id_file)
            self._replicas.mkdir(exist_ok=True)
            sync_folder(folder)
        self.worker_id = id_file.read_text().strip()
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        self._replicas.mkdir(exist_ok=True)

    def dataset_ids(self) -> list[str]:
        return sorted({pack.parent.name for pack in self._replicas.glob(f"*/*{SUFFIX}")})

    def stored_bytes(self) -> int:
        return sum(pack.stat().st_size for pack in self._replicas.glob(f"*/*{SUFFIX}"))

    def default_capacity(self) -> int:
        """Half of what the disk could give. Jobs need the rest for spills and output."""
        return (shutil.disk_usage(self._replicas).free + self.stored_bytes()) // 2

    def open(self, dataset_id: str) -> Source:
        """The dataset by position. Reading what this worker does not hold is an error."""
        held: list[tuple[int, int, Pack, int]] = []
        for path in self._folder(dataset_id).glob(f"*{SUFFIX}"):
            pack, offset = Pack(path), 0
            for position, length in pack.extents:
                held.append((position, length, pack, offset))
                offset += length
        runs: list[tuple[Source, int, int]] = []
        end = 0
        for position, length, pack, offset in sorted(held, key=lambda run: run[0]):
            runs += [(_Gap(), 0, position - end), (pack, offset, length)]
            end = position + length
        return Joined(*zip(*runs, (_Gap(), 0, 1 << 62), strict=True))

    @asynccontextmanager
    async def receiving(self, dataset_id: str, durable: bool) -> AsyncIterator[IncomingReplicas]:
        """The replicas are kept only if the context ends without an error."""
        folder = self._folder(dataset_id)
        writer = PackWriter(self.scratch / f"{secrets.token_hex(8)}{SUFFIX}")
        try:
            yield IncomingReplicas(writer)
            await in_thread(writer.seal, durable)
            if dataset_id in self._dropped:
                raise Aborted("the upload was abandoned before it ended")
            folder.mkdir(exist_ok=True)
            writer.path.rename(folder / writer.path.name)
            for synced in (folder, self._replicas) if durable else ():
                await in_thread(sync_folder, synced)
        finally:
            writer.close()
            writer.path.unlink(missing_ok=True)

    async def drop(self, dataset_id: str) -> None:
        folder = self._folder(dataset_id)
        self._dropped.append(dataset_id)
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def _folder(self, dataset_id: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{16,64}", dataset_id):
            raise BadInput(f"{dataset_id!r} is not a dataset's id")
        return self._replicas / dataset_id
