"""Files on the workers' shared disk. The coordinator itself need not have that disk."""

import asyncio
import os
from collections.abc import Sequence

from hetcdc.errors import BadInput, BadState, HetcdcError, NotFound
from hetcdc.files.locations import SHARED_DISK, SharedPath
from hetcdc.rpc.channels import WORKER_CURE, calling, describe
from hetcdc.transport.replicas import extent_message, extents_from
from hetcdc.v1.storage_pb2 import Dataset, File
from hetcdc.v1.worker_pb2 import CopyFilesRequest, ListFilesRequest, ListFilesResponse
from hetcdc_coordinator.membership import Member

_LIST_TIMEOUT_S = 600
_TRIES = 3
"""A file may appear between one worker's listing and another's."""


async def list_shared(workers: Sequence[Member], paths: Sequence[SharedPath], format_name: str) -> ListFilesResponse:
    """Every worker lists them, so that files which only some can see are not silently left out."""
    request = ListFilesRequest(patterns=[os.fsencode(path.path) for path in paths], format=format_name)

    async def ask(member: Member) -> ListFilesResponse | HetcdcError:
        async with member.calls() as worker:
            try:
                with calling(describe(member.peer), WORKER_CURE):
                    return await worker.ListFiles(request, timeout=_LIST_TIMEOUT_S)
            except (NotFound, BadInput) as error:
                return error

    def seen(answer: ListFilesResponse | HetcdcError) -> object:
        return type(answer) if isinstance(answer, HetcdcError) else [file.origin.path for file in answer.files]

    for _ in range(_TRIES):
        first, *others = await asyncio.gather(*map(ask, workers))
        differing = [member for member, answer in zip(workers[1:], others, strict=True) if seen(answer) != seen(first)]
        if not differing:
            if isinstance(first, HetcdcError):
                raise first
            return first
    raise BadState(
        f"{', '.join(map(str, paths))} does not name the same files on workers {workers[0].info.name} "
        f"and {differing[0].info.name} ({SHARED_DISK})"
    )


async def copy_to_holders(workers: Sequence[Member], dataset: Dataset, files: Sequence[File]) -> None:
    async def copy(slot: int) -> None:
        extents = extents_from(split for split in dataset.splits if slot in split.holders)
        async with workers[slot].calls() as worker:
            await worker.CopyFiles(
                CopyFilesRequest(dataset_id=dataset.id, files=files, extents=map(extent_message, extents))
            )

    async with asyncio.TaskGroup() as tasks:
        for slot in {slot for split in dataset.splits for slot in split.holders}:
            tasks.create_task(copy(slot))
