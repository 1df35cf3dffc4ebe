"""Learning what a job is like before it is laid out: its steps, its table's columns, and what its map costs."""

import math
from collections.abc import Iterator, Sequence

from hetcdc.errors import DataLoss
from hetcdc.failures import error_of
from hetcdc.formats import TABLES, format_named
from hetcdc.sizes import MIB
from hetcdc.sources import Extent, merge_extents, subtract_extents
from hetcdc.transport.replicas import extent_message
from hetcdc.v1.job_pb2 import JobSpec
from hetcdc.v1.worker_pb2 import InspectRequest, InspectResponse, Work
from hetcdc_coordinator.cuts import Cuts
from hetcdc_coordinator.inputs import JobInputs

_TIMEOUT_S = 3600
_CHUNK_BYTES = MIB
_TABLE_SAMPLES, _MAP_SAMPLES = 8, 2


def is_sort(spec: JobSpec) -> bool:
    return spec.WhichOneof("program") in (None, "sort")


async def inspect(work: Work, inputs: JobInputs, measure: bool) -> InspectResponse:
    """Whatever is wrong with the job itself is raised here, once, before any worker has begun."""
    spec = work.spec
    if is_sort(spec) and spec.format not in TABLES:
        format_named(spec.format, spec.sort)
        return InspectResponse(reduces=[True])
    cuts, count = inputs.cuts(spec.format), _TABLE_SAMPLES if is_sort(spec) else _MAP_SAMPLES * measure
    readable = [_readable_by(index, inputs) for index in range(len(inputs.workers))]
    error = None
    for index in sorted(range(len(readable)), key=lambda k: -sum(extent.length for extent in readable[k])):
        extents = _samples(readable[index], cuts, count, max(_CHUNK_BYTES, inputs.size // 64))
        request = InspectRequest(work=work, extents=map(extent_message, extents))
        request.work.chunk_bytes = _CHUNK_BYTES
        member = inputs.workers[index]
        async with member.calls() as worker:
            found = await worker.Inspect(request, timeout=_TIMEOUT_S)
        if not found.HasField("failure"):
            return found
        found.failure.message = member.named(found.failure.message)
        if not isinstance(error := error_of(found.failure), DataLoss):  # another's replica may be sound
            break
    assert error
    raise error


def _readable_by(worker: int, inputs: JobInputs) -> list[Extent]:
    held = (extent for holders, extents in inputs.holdings.items() if holders >> worker & 1 for extent in extents)
    return merge_extents(sorted([*inputs.anywhere, *subtract_extents(held, inputs.anywhere)]))


def _samples(extents: Sequence[Extent], cuts: Cuts, count: int, stride: int) -> Iterator[Extent]:
    """At most `count` runs of whole records, spread evenly over the extents."""
    pieces, done = [piece for extent in extents for piece in extent.cut(stride)], 0
    for piece in pieces[:: math.ceil(len(pieces) / count)] if count and pieces else ():
        start, end = max(done, cuts.before(piece.position)), piece.position + min(piece.length, _CHUNK_BYTES)
        if start < end:
            done = cuts.after(end)
            yield Extent(start, done - start)
