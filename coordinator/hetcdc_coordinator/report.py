"""What a finished job cost, beside what the other schemes would have."""

from collections import Counter
from collections.abc import Sequence

from google.protobuf.message import Message

from hetcdc.planning.cluster import Batches, Cluster
from hetcdc.planning.sets import WorkerSet, members
from hetcdc.v1.job_pb2 import Report, Seconds, ShuffleReport, WorkerReport
from hetcdc.v1.worker_pb2 import Stored
from hetcdc_coordinator.shuffles import Shuffle
from hetcdc_coordinator.state_machine import JobMachine

_PRINTED_CHARACTERS = 4000


def account(cluster: Cluster, stored: Batches, machine: JobMachine, shuffle: Shuffle, control_bytes: int) -> Report:
    everyone, parts = range(cluster.size), machine.winners()
    costs = [machine.costs.get(worker, Stored()) for worker in everyone]
    reduced = [0] * cluster.size
    for part in parts:
        reduced[part.part.worker] += part.file.size
    size, held = sum(stored.values()), cluster.stored(stored)

    results = [(state.block, state.result) for state in machine.ledger.blocks if state.result]
    output: Counter[tuple[WorkerSet, int]] = Counter()
    for block, result in results:
        for reducer, length in enumerate(result.raw_lengths):
            output[block.mappers, reducer] += length
    sent = sum(length for (mappers, reducer), length in output.items() if not mappers >> reducer & 1)
    growth = output.total() / size if size else 1
    uncoded: float
    if {mappers for mappers, _ in output} == stored.keys():
        uncoded = sent
        plain = sum(length * (1 - (mappers >> k & 1) / mappers.bit_count()) for (mappers, k), length in output.items())
    else:  # the job ran as plain, so the other holders' output is an estimate
        shares = [part / max(1, sum(reduced)) for part in reduced]
        uncoded = growth * sum(batch * (1 - sum(shares[k] for k in members(by))) for by, batch in stored.items())
        plain = sent

    effects = [result.effects for _, result in results] + [part.effects for part in parts]
    counters: Counter[str] = Counter()
    for effect in effects:
        counters.update(effect.counters)
    travelled = [
        (length, state.result.raw_lengths[lane])
        for state in machine.ledger.blocks
        for lane, (length, _) in state.described.items()
        if state.result and lane < cluster.size
    ]
    shrunk = sum(length for length, _ in travelled) / max(1, sum(raw for _, raw in travelled)) or 1
    return Report(
        input_bytes=int(size),
        output_wire_bytes=sum(cost.output_wire_bytes for cost in costs),
        shuffle=ShuffleReport(
            load_bytes=sum(shuffle.load_by_worker),
            wire_bytes=sum(cost.shuffle_wire_bytes for cost in costs) + control_bytes,
            padding_bytes=shuffle.padding_bytes,
            uncoded_bytes=max(0, round(min(uncoded, plain) * shrunk)),
            plain_bytes=round(plain * shrunk),
            rounds=len(shuffle.rounds),
            planned_load_bytes=round(shuffle.planned_load * growth * shrunk),
            repair_bytes=sum(cost.repair_bytes for cost in costs),
        ),
        seconds=Seconds(
            encode=max(cost.encode_seconds for cost in costs),
            decode=max(cost.decode_seconds for cost in costs),
            **{stage: end - start for stage, (start, end) in machine.spans.items()},
        ),
        workers=cluster.size,
        replication=round(sum(held) / size, 3) if size else 1,
        counters=counters,
        output_records=sum(part.records for part in parts),
        output_parts=len(parts),
        incidents=machine.incidents,
        printed="".join(effect.printed for effect in effects)[-_PRINTED_CHARACTERS:],
        per_worker=[
            WorkerReport(
                name=cluster.workers[worker].name,
                stored_bytes=int(held[worker]),
                load_bytes=shuffle.load_by_worker[worker],
                wire_bytes=costs[worker].shuffle_wire_bytes,
                reduced_bytes=reduced[worker],
                spilled_bytes=costs[worker].spilled_bytes,
            )
            for worker in everyone
        ],
    )


def add_up(steps: Sequence[Report]) -> Report:
    """A chain's report has the first step's input and choices, the last step's output, and the costs of all."""
    total = Report()
    total.CopyFrom(steps[0])
    for step in steps[1:]:
        _add_numbers(total.shuffle, step.shuffle)
        _add_numbers(total.seconds, step.seconds)
        for name, amount in step.counters.items():
            total.counters[name] += amount
        total.incidents.extend(step.incidents)
        total.output_wire_bytes += step.output_wire_bytes
        total.output_records, total.output_parts = step.output_records, step.output_parts
        total.printed = (total.printed + step.printed)[-_PRINTED_CHARACTERS:]
    return total


def _add_numbers(total: Message, more: Message) -> None:
    for field, value in more.ListFields():
        setattr(total, field.name, getattr(total, field.name) + value)
