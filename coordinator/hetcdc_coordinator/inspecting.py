"""Learning what a job is like before it is laid out: its steps, its table's columns, and what its map costs."""

from hetcdc.errors import DataLoss
from hetcdc.failures import error_of
from hetcdc.formats import TABLES, format_named
from hetcdc.sizes import MIB
from hetcdc.sources import Extent, merge_extents
from hetcdc.transport.replicas import extent_message
from hetcdc.v1.job_pb2 import JobSpec
from hetcdc.v1.worker_pb2 import InspectRequest, InspectResponse, Work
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
    held = [
        merge_extents(sorted([*(e for holders, some in inputs.holdings.items() if holders >> k & 1 for e in some)]))
        for k in range(len(inputs.workers))
    ]
    error = None
    for index in sorted(range(len(held)), key=lambda k: -sum(extent.length for extent in held[k])):
        pieces = [piece for extent in held[index] for piece in extent.cut(max(_CHUNK_BYTES, inputs.size // 64))]
        starts = (
            sorted(
                {cuts.before(piece.position): sum(piece) for piece in pieces[:: -(-len(pieces) // count) or 1]}.items()
            )
            if count
            else []
        )
        extents, done = [], 0
        for start, end in starts:
            if start >= done:
                done = cuts.after(min(end, start + _CHUNK_BYTES))
                extents.append(Extent(start, done - start))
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
