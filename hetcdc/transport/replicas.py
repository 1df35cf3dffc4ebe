"""Uploading a dataset's splits to their holders, and fetching them back."""

import asyncio
import os
import time
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, zip_longest
from typing import NamedTuple

import grpc
from xxhash import xxh3_64_intdigest

from hetcdc import __version__
from hetcdc.errors import DataLoss, HetcdcError, Unreachable
from hetcdc.rpc import MESSAGE_OVERHEAD_BYTES
from hetcdc.rpc.channels import WORKER_CURE, Channels, calling, describe
from hetcdc.sizes import MIB
from hetcdc.sources import Extent, Source, merge_extents, read_extents
from hetcdc.transport import Destination, Transport
from hetcdc.transport.frames import unpack
from hetcdc.v1 import storage_pb2
from hetcdc.v1.job_pb2 import Report, Seconds, WorkerReport
from hetcdc.v1.storage_pb2 import Dataset, Split
from hetcdc.v1.worker_pb2 import Piece, PullRequest, PullResponse

PULL_BYTES = MIB
_PULL = "/hetcdc.v1.DataService/Pull"


def extent_message(extent: Extent) -> storage_pb2.Extent:
    return storage_pb2.Extent(position=extent.position, length=extent.length)


def extents_from(messages: Iterable[storage_pb2.Extent | Split]) -> list[Extent]:
    return [Extent(message.position, message.length) for message in messages]


def size_of(dataset: Dataset) -> int:
    return sum(split.length for split in dataset.splits)


def copies_of(dataset: Dataset) -> float:
    """How many replicas the average byte has."""
    return (
        sum(split.length * len(split.holders) for split in dataset.splits) / size if (size := size_of(dataset)) else 1
    )


def extents_of(dataset: Dataset, worker_id: str) -> list[Extent]:
    slots = {slot for slot, holder in enumerate(dataset.slots) if holder.id == worker_id}
    return merge_extents(extents_from(split for split in dataset.splits if slots.intersection(split.holders)))


def store_report(dataset: Dataset, transport: str, wire_bytes: int, started: float, planned: float) -> Report:
    now = time.monotonic()
    return Report(
        transport=transport,
        input_bytes=size_of(dataset),
        store_wire_bytes=wire_bytes,
        seconds=Seconds(total=now - started, plan=planned - started, store=now - planned),
        workers=len(dataset.slots),
        replication=round(copies_of(dataset), 3),
        placement=dataset.placement,
        version=__version__,
        per_worker=[
            WorkerReport(name=slot.name, stored_bytes=sum(length for _, length in extents_of(dataset, slot.id)))
            for slot in dataset.slots
        ],
    )


def file_at(dataset: Dataset, position: int) -> str:
    ends = list(accumulate(file.size for file in dataset.files))
    return os.fsdecode(dataset.files[bisect_right(ends, position)].name)


def splits_within(dataset: Dataset, extent: Extent) -> Iterator[Split]:
    splits = dataset.splits
    first = bisect_right(splits, extent.position, key=lambda split: split.position + split.length)
    for index in range(first, len(splits)):
        start = max(splits[index].position, extent.position)
        end = min(splits[index].position + splits[index].length, extent.position + extent.length)
        if start >= end:
            break
        yield Split(position=start, length=end - start, holders=splits[index].holders)


def read_piece(source: Source, extent: Extent) -> tuple[Piece, memoryview]:
    data = read_extents(source, [extent])
    return Piece(extent=extent_message(extent), checksum=xxh3_64_intdigest(data)), data


def holders_of(splits: Iterable[Split]) -> set[int]:
    return {slot for split in splits for slot in split.holders}


async def upload(
    splits: Iterable[Split],
    source: Source,
    transport: Transport,
    here: Mapping[int, Destination] | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Send each split to its holders. Slots in `here` are in this process, and are served directly."""
    here = here or {}

    batches: dict[tuple[int, ...], list[tuple[Extent, Sequence[int]]]] = defaultdict(list)
    for split in splits:
        pieces = Extent(split.position, split.length).cut(transport.piece_bytes)
        batches[tuple(split.holders)] += [(extent, split.holders) for extent in pieces]
    # The batches take turns, so that all holders are receiving all the time.
    for extent, holders in filter(None, chain.from_iterable(zip_longest(*batches.values()))):
        header, data = await asyncio.to_thread(read_piece, source, extent)
        await transport.send(header, data, {slot: extent.length for slot in holders if slot not in here})
        for slot in here.keys() & holders:
            await here[slot].accept(header, data)
        advance(extent.length)


class _Wanted(NamedTuple):
    extent: Extent
    holders: frozenset[int]
    """Those that have not failed to deliver it."""


async def download(
    dataset: Dataset, channels: Channels, write: Callable[[int, memoryview], None], only: Sequence[Extent] | None = None
) -> int:
    """Pass every byte to `write` once, trying other holders where one fails. Returns the wire bytes."""
    live = frozenset(slot for slot, holder in enumerate(dataset.slots) if holder.address)
    splits = dataset.splits if only is None else [split for extent in only for split in splits_within(dataset, extent)]
    wanted = [_Wanted(Extent(split.position, split.length), live & set(split.holders)) for split in splits]
    last_failure = "none of its holders is live; start them again"
    wire_bytes = 0

    async def pull(slot: int, assigned: deque[_Wanted]) -> None:
        nonlocal wire_bytes, last_failure
        request = PullRequest(dataset_id=dataset.id, extents=[extent_message(extent) for extent, _ in assigned])
        holder = dataset.slots[slot]
        method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes]
        method = (await channels.to(holder.address)).unary_stream(_PULL)
        call = method(request.SerializeToString())
        try:
            with calling(describe(holder), WORKER_CURE):
                async for raw in call:
                    response, data = unpack(raw, PullResponse)
                    (position, length), holders = assigned[0]
                    if response.position != position or xxh3_64_intdigest(data) != response.checksum:
                        raise DataLoss(f"bytes from {describe(holder)} were damaged on the way")
                    write(position, data)
                    wire_bytes += len(raw) + MESSAGE_OVERHEAD_BYTES
                    assigned.popleft()
                    if length > len(data):
                        assigned.appendleft(_Wanted(Extent(position + len(data), length - len(data)), holders))
            if assigned:
                raise Unreachable(f"{describe(holder)} ended a transfer early")
        except HetcdcError as error:
            last_failure = str(error)
            if isinstance(error, DataLoss):  # the holder may still have good copies of the rest
                extent, holders = assigned.popleft()
                first, *rest = extent.cut(PULL_BYTES)
                wanted.extend([_Wanted(first, holders - {slot}), *(_Wanted(part, holders) for part in rest), *assigned])
            else:
                wanted.extend(_Wanted(extent, holders - {slot}) for extent, holders in assigned)
        finally:
            call.cancel()

    while wanted:
        shares: dict[int, deque[_Wanted]] = defaultdict(deque)
        busy: Counter[int] = Counter()
        for item in wanted:
            if not item.holders:
                raise DataLoss(f"cannot fetch {file_at(dataset, item.extent.position)}: {last_failure}")
            slot = min(item.holders, key=busy.__getitem__)
            shares[slot].append(item)
            busy[slot] += item.extent.length
        wanted.clear()
        async with asyncio.TaskGroup() as tasks:
            for slot, assigned in shares.items():
                tasks.create_task(pull(slot, assigned))
    return wire_bytes
