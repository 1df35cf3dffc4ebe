"""What a finished job cost, beside what the other schemes would have."""

from collections.abc import Sequence

from hetcdc.planning.cluster import Batches, Cluster
from hetcdc.planning.sets import members
from hetcdc.v1.job_pb2 import Report, Seconds, ShuffleReport, WorkerReport
from hetcdc_coordinator.shuffles import Shuffle
from hetcdc_coordinator.state_machine import JobMachine


def account(
    cluster: Cluster,
    stored: Batches,
    reducers: Sequence[int],
    machine: JobMachine,
    shuffle: Shuffle,
    control_bytes: int,
) -> Report:
    everyone = range(cluster.size)
    costs = [machine.costs[worker] for worker in everyone]
    reduced = [0] * cluster.size
    for partition, part in machine.parts.items():
        reduced[reducers[partition]] += part.size
    size, held = sum(stored.values()), cluster.stored(stored)

    output = machine.map_output
    sent = sum(length for (mappers, reducer), length in output.items() if not mappers >> reducer & 1)
    uncoded: float
    if {mappers for mappers, _ in output} == stored.keys():
        uncoded = sent
        plain = sum(length * (1 - (mappers >> k & 1) / mappers.bit_count()) for (mappers, k), length in output.items())
    else:  # the job ran as plain, so the other holders' output is an estimate
        uncoded = sum(
            batch * (1 - sum(reduced[k] for k in members(holders)) / size) for holders, batch in stored.items()
        )
        plain = sent

    shrunk = machine.shuffled_bytes / sent if sent else 1
    return Report(
        input_bytes=int(size),
        output_wire_bytes=sum(cost.output_wire_bytes for cost in costs),
        shuffle=ShuffleReport(
            load_bytes=sum(shuffle.load_by_worker),
            wire_bytes=sum(cost.shuffle_wire_bytes for cost in costs) + control_bytes,
            padding_bytes=shuffle.padding_bytes,
            uncoded_bytes=max(0, round(uncoded * shrunk)),
            plain_bytes=round(plain * shrunk),
            rounds=len(shuffle.rounds),
            planned_load_bytes=round(shuffle.planned_load * shrunk),
            repair_bytes=sum(cost.repair_bytes for cost in costs),
        ),
        seconds=Seconds(
            encode=max(cost.encode_seconds for cost in costs),
            decode=max(cost.decode_seconds for cost in costs),
            **{stage: end - start for stage, (start, end) in machine.spans.items()},
        ),
        workers=cluster.size,
        replication=round(sum(held) / size, 3) if size else 1,
        counters={"records": sum(part.records for part in machine.parts.values()), "parts": len(machine.parts)},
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
