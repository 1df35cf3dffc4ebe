"""Choosing who takes over a worker's replicas."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hetcdc.v1.storage_pb2 import Dataset, Peer


def without_slot(
    dataset: Dataset,
    leaving: int,
    sources: Sequence[bool],
    peers: Sequence[Peer],
    room: Mapping[str, float],
    zones: Mapping[str, str],
) -> Dataset:
    """The dataset with as many of the slot's splits as can be on other workers.

    A worker that has no part in the dataset inherits them all, which leaves the coding structure as it was. Without
    one, the splits go where they even out the batches. `sources` says which slots can be read now, `peers` are the
    workers that may take replicas, and `room` and `zones` are by worker id.
    """
    changed, free = Dataset(), dict(room)
    changed.CopyFrom(dataset)
    changed.slots.extend(peer for peer in peers if peer.id not in {slot.id for slot in dataset.slots})
    ids = [slot.id for slot in changed.slots]
    takers = [ids.index(peer.id) for peer in peers if ids.index(peer.id) != leaving]
    batches: Counter[frozenset[int]] = Counter()
    held: Counter[int] = Counter()
    for split in dataset.splits:
        batches[frozenset(split.holders)] += split.length
        held.update(dict.fromkeys(split.holders, split.length))
    heirs = [slot for slot in takers if not held[slot] and free[ids[slot]] >= held[leaving]]

    for split in sorted(changed.splits, key=lambda split: -split.length):
        if leaving not in split.holders or not any(sources[slot] for slot in split.holders if slot < len(sources)):
            continue
        staying = frozenset(split.holders) - {leaving}
        covered = {zones.get(ids[slot]) for slot in staying}
        ranked = [
            (
                zones[ids[slot]] in covered,
                heirs.index(slot) if slot in heirs else len(heirs),
                batches[staying | {slot}],
                held[slot],
                slot,
            )
            for slot in takers
            if slot not in staying and free[ids[slot]] >= split.length
        ]
        if ranked:
            taker = min(ranked)[-1]
            split.holders[:] = sorted(staying | {taker})
            batches[staying | {taker}] += split.length
            held[taker] += split.length
            free[ids[taker]] -= split.length
    return changed
