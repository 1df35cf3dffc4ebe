"""Choosing who gets the replicas that a dataset lacks."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from hetcdc.v1.storage_pb2 import Dataset, Peer


def restored(
    dataset: Dataset,
    leaving: Collection[str],
    readable: Sequence[bool],
    takers: Sequence[Peer],
    room: Mapping[str, float],
    zones: Mapping[str, str],
) -> Dataset:
    """The dataset as near as can be to having no leaving holder, and all the replicas and zones that it should.

    A worker that has no part in the dataset inherits all that a leaving one held, which leaves the coding structure
    as it was. Without one, splits go where they even out the batches. `readable` is by split, `room` by taker, and
    `zones` by live worker.
    """
    changed, free = Dataset(), dict(room)
    changed.CopyFrom(dataset)
    changed.slots.extend(peer for peer in takers if peer.id not in {slot.id for slot in dataset.slots})
    ids = [slot.id for slot in changed.slots]
    batches: Counter[frozenset[str]] = Counter()
    held: Counter[str] = Counter()
    for split in dataset.splits:
        batches[frozenset(ids[slot] for slot in split.holders)] += split.length
        held.update({ids[slot]: split.length for slot in split.holders})
    spares, heirs = [peer.id for peer in takers if not held[peer.id]], dict[str | None, str]()
    for gone in leaving:
        if heir := next((spare for spare in spares if free[spare] >= held[gone]), None):
            heirs[gone] = spares.pop(spares.index(heir))

    def pass_on(holders: set[str], size: int, old: str | None, new_zone_only: bool = False) -> None:
        """Give the old holder's replica, or a further one, to the best taker there is."""
        staying = frozenset(holders - {old})
        covered = {zones.get(worker) for worker in staying}
        ranked = [
            (zones[worker] in covered, worker != heirs.get(old), batches[staying | {worker}], held[worker], worker)
            for worker in free
            if worker not in holders and free[worker] >= size and not (new_zone_only and zones[worker] in covered)
        ]
        if ranked:
            taker = min(ranked)[-1]
            holders.intersection_update(staying)
            holders.add(taker)
            batches[frozenset(holders)] += size
            held[taker] += size
            free[taker] -= size

    for split, is_readable in sorted(zip(changed.splits, readable, strict=True), key=lambda pair: -pair[0].length):
        if not is_readable:
            continue
        holders = {ids[slot] for slot in split.holders}
        for old in [*sorted(holders.intersection(leaving)), *[None] * (dataset.min_replicas - len(holders))]:
            pass_on(holders, split.length, old)
        for old in sorted(holders) if holders <= zones.keys() else ():  # an absent worker's zone is not known
            spread = Counter(zones[worker] for worker in holders)
            if len(spread) < dataset.min_zones and spread[zones[old]] > 1:
                pass_on(holders, split.length, old, new_zone_only=True)
        split.holders[:] = sorted(map(ids.index, holders))
    return changed
