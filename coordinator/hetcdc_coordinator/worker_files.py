"""Files that workers read themselves: on their shared disk, on their own disks, or in S3."""

import asyncio
from collections.abc import Sequence

from hetcdc.errors import BadInput, BadState, Denied, HetcdcError, NotFound
from hetcdc.files.finding import require_few
from hetcdc.files.locations import SHARED_DISK, LocalPath, ObjectPath, WorkerPath
from hetcdc.formats import agreed_format
from hetcdc.rpc.channels import WORKER_CURE, calling, describe
from hetcdc.v1.storage_pb2 import Dialect
from hetcdc.v1.worker_pb2 import ListFilesRequest, ListFilesResponse
from hetcdc_coordinator.membership import Member

_LIST_TIMEOUT_S = 3600
_TRIES = 3
"""A file may appear between one worker's listing and another's."""


async def list_on_workers(
    workers: Sequence[Member], paths: Sequence[WorkerPath], dialect: Dialect, absent: Sequence[str]
) -> ListFilesResponse:
    """The paths are all of one kind. `absent` has the workers whose local files must not be missed."""
    if isinstance(paths[0], LocalPath):
        return await _list_local(workers, paths, dialect, absent)
    request = ListFilesRequest(locations=map(str, paths), dialect=dialect)
    # Every worker lists a shared disk, so that files which only some can see are not silently left out.
    others = [] if isinstance(paths[0], ObjectPath) else workers[1:]
    check = ListFilesRequest(locations=request.locations, paths_only=True)

    def seen(answer: ListFilesResponse | HetcdcError) -> object:
        return type(answer) if isinstance(answer, HetcdcError) else [file.origin.path for file in answer.files]

    for _ in range(_TRIES):
        first, *rest = await asyncio.gather(_ask(workers[0], request), *(_ask(member, check) for member in others))
        differing = [member for member, answer in zip(others, rest, strict=True) if seen(answer) != seen(first)]
        if isinstance(first, BadInput) or (isinstance(first, HetcdcError) and not differing):
            raise first
        if not differing and not isinstance(first, HetcdcError):
            return first
    raise BadState(
        f"{', '.join(map(str, paths))} does not name the same files on workers {workers[0].info.name} "
        f"and {differing[0].info.name} ({SHARED_DISK})"
    )


async def _list_local(
    workers: Sequence[Member], paths: Sequence[WorkerPath], dialect: Dialect, absent: Sequence[str]
) -> ListFilesResponse:
    if absent:
        raise BadState(
            f"the local files of {', '.join(absent)} would be missed, since no such worker is live; "
            "start it, pass --allow-missing, or give it up for good with `hetcdc drain`"
        )
    able = [member for member in workers if member.info.has_local_files]
    if not able:
        raise Denied(f"no worker lets jobs read {paths[0]}; start the workers with --local-root DIR")
    listings = []
    for path in paths:
        request = ListFilesRequest(locations=[str(path)], dialect=dialect)
        answers = await asyncio.gather(*(_ask(member, request) for member in able))
        for member, answer in zip(able, answers, strict=True):
            if isinstance(answer, HetcdcError):
                raise type(answer)(member.named(str(answer)))
        if not (found := [answer for answer in answers if isinstance(answer, ListFilesResponse) and answer.files]):
            raise NotFound(f"{path} matches no file on any worker")
        listings += found
    files = [file for listing in listings for file in listing.files]
    require_few(str(paths[0]), len(files))
    return ListFilesResponse(
        files=files,
        format=agreed_format((one.files[0].name.decode(errors="replace"), one.format) for one in listings),
        compression_ratio=sum(listing.compression_ratio for listing in listings) / len(listings),
    )


async def _ask(member: Member, request: ListFilesRequest) -> ListFilesResponse | HetcdcError:
    async with member.calls() as worker:
        try:
            with calling(describe(member.peer), WORKER_CURE):
                return await worker.ListFiles(request, timeout=_LIST_TIMEOUT_S)
        except (NotFound, BadInput) as error:
            return error
