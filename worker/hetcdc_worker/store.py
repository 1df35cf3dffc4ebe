"""The data folder: the worker's id, its replicas, and scratch space for jobs."""

import asyncio
import logging
import os
import re
import secrets
import shutil
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from xxhash import xxh3_64_intdigest

from hetcdc.errors import Aborted, BadInput, BadState, DataLoss
from hetcdc.sources import Extent, Joined, Source, merge_extents, read_extents, subtract_extents
from hetcdc.transport.replicas import PULL_BYTES
from hetcdc.v1.worker_pb2 import Piece
from hetcdc_worker.packs import SUFFIX, Damaged, Pack, PackWriter, sync_folder
from hetcdc_worker.threads import in_thread

log = logging.getLogger(__name__)


class _Gap:
    def read_into(self, position: int, out: memoryview, /) -> None:
        raise Damaged("a replica that the catalog lists is missing from the data folder, or its index is damaged")


class _Replicas:
    """A dataset by position. Where packs overlap, the newer one counts, which is how damage is mended."""

    def __init__(self, folder: Path, on_damage: Callable[[], None]) -> None:
        self._folder = folder
        self._on_damage = on_damage
        self._open()

    def _open(self) -> None:
        held: list[tuple[int, int, Source, int]] = []
        self.paths = sorted(self._folder.glob(f"*{SUFFIX}"), reverse=True)
        self.extents: list[Extent] = []
        for path in self.paths:
            with suppress(Damaged):
                pack, offset = Pack(path), 0
                newer = merge_extents(sorted(self.extents))
                for extent in pack.extents:
                    for position, length in subtract_extents([extent], newer):
                        held.append((position, length, pack, offset + position - extent.position))
                        self.extents.append(Extent(position, length))
                    offset += extent.length
        runs: list[tuple[Source, int, int]] = []
        end = 0
        for position, length, source, offset in sorted(held, key=lambda run: run[0]):
            runs += [(_Gap(), 0, position - end), (source, offset, length)]
            end = position + length
        self._joined = Joined(*zip(*runs, (_Gap(), 0, 1 << 62), strict=True))

    def read_into(self, position: int, out: memoryview, /) -> None:
        try:
            self._joined.read_into(position, out)
        except Damaged:
            if self.paths == sorted(self._folder.glob(f"*{SUFFIX}"), reverse=True):
                self._on_damage()
                raise
            self._open()  # it has been mended or trimmed meanwhile
            self.read_into(position, out)


class IncomingReplicas:
    """Where an upload's pieces go."""

    def __init__(self, writer: PackWriter) -> None:
        self.append = writer.append

    async def accept(self, header: Piece, payload: memoryview) -> None:
        await in_thread(self._append, header, payload)

    def _append(self, header: Piece, payload: memoryview) -> None:
        if len(payload) != header.extent.length or xxh3_64_intdigest(payload) != header.checksum:
            raise DataLoss("a replica was damaged on the way; try again")
        self.append(header.extent.position, payload)

    async def copy(self, source: Source, extents: Iterable[Extent]) -> None:
        def copy_one(part: Extent) -> None:
            self.append(part.position, read_extents(source, [part]))

        for extent in extents:
            for part in extent.cut(4 * PULL_BYTES):
                await in_thread(copy_one, part)


class Store:
    def __init__(self, folder: Path) -> None:
        self._replicas = folder / "replicas"
        self.scratch = folder / "scratch"
        self._dropped: deque[str] = deque(maxlen=1000)
        self.damaged_ids: set[str] = set()
        """Datasets whose damage the coordinator has yet to hear of."""
        self.damage_found = 0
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
        for dataset_id in self.dataset_ids():  # a newer format is refused now, and not in some job
            self.open(dataset_id)

    def dataset_ids(self) -> list[str]:
        return sorted({pack.parent.name for pack in self._replicas.glob(f"*/*{SUFFIX}")})

    def stored_bytes(self) -> int:
        total = 0
        for pack in self._replicas.glob(f"*/*{SUFFIX}"):
            with suppress(FileNotFoundError):
                total += pack.stat().st_size
        return total

    def default_capacity(self) -> int:
        """Half of what the disk could give. Jobs need the rest for spills and output."""
        return (shutil.disk_usage(self._replicas).free + self.stored_bytes()) // 2

    def open(self, dataset_id: str) -> _Replicas:
        """Reading what this worker does not hold is an error."""
        return _Replicas(self._folder(dataset_id), lambda: self.damaged_ids.add(dataset_id))

    async def check(self, dataset_id: str, extents: Iterable[Extent]) -> list[Extent]:
        """The parts of the extents that cannot be read."""
        replicas, damaged = await in_thread(_Replicas, self._folder(dataset_id), lambda: None), []
        for part in (part for extent in extents for part in extent.cut(PULL_BYTES)):
            try:
                await in_thread(read_extents, replicas, [part])
            except Damaged:
                damaged.append(part)
        if damaged:
            self.damage_found += 1
            log.warning("the replica in %s is damaged or incomplete", self._folder(dataset_id))
        return merge_extents(damaged)

    def expect(self, dataset_id: str) -> None:
        """The coordinator wants the dataset here again."""
        while dataset_id in self._dropped:
            self._dropped.remove(dataset_id)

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
            newest = max((int(pack.stem, 16) for pack in folder.glob(f"{'[0-9a-f]' * 16}{SUFFIX}")), default=0)
            writer.path.rename(folder / f"{newest + 1:016x}{SUFFIX}")
            for synced in (folder, self._replicas) if durable else ():
                await in_thread(sync_folder, synced)
        finally:
            writer.close()
            writer.path.unlink(missing_ok=True)

    async def drop(self, dataset_id: str, keep: Sequence[Extent]) -> None:
        if not keep:
            self._dropped.append(dataset_id)
            await asyncio.to_thread(shutil.rmtree, self._folder(dataset_id), ignore_errors=True)
            return
        old = await in_thread(self.open, dataset_id)
        # A mended part leaves a hidden copy behind, which is worth a rewrite only once there is much of it.
        hidden_bytes = sum(path.stat().st_size for path in old.paths) - sum(extent.length for extent in keep)
        if subtract_extents(old.extents, keep) or hidden_bytes > PULL_BYTES + sum(length for _, length in keep) // 10:
            paths = old.paths
            async with self.receiving(dataset_id, durable=True) as kept:
                await kept.copy(old, keep)
            for path in paths:
                await in_thread(path.unlink)

    def _folder(self, dataset_id: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{16,64}", dataset_id):
            raise BadInput(f"{dataset_id!r} is not a dataset's id")
        return self._replicas / dataset_id
