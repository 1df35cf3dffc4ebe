"""Moving a placement's cuts to the edges of records, without overfilling any worker."""

from collections import defaultdict
from collections.abc import Sequence

from hetcdc.errors import NoRoom
from hetcdc.planning.rules import Held, Rules, batches_of
from hetcdc.planning.sets import WorkerSet, members


def cut_at_records(rules: Rules, pieces: Sequence[Held], record_bytes: int) -> list[Held]:
    """Round every piece down, and then find holders for the few records that are left over."""
    rounded = [piece._replace(size=int(piece.size / record_bytes + 1e-6) * record_bytes) for piece in pieces]
    stored = rules.stored(batches_of(rounded))
    room = [int(capacity - used) // record_bytes for capacity, used in zip(rules.capacities, stored, strict=True)]
    spare = [round(size) // record_bytes for size in rules.sizes]
    cut_short = defaultdict(list)
    for index, piece in enumerate(rounded):
        spare[piece.file] -= int(piece.size) // record_bytes
        cut_short[piece.file].append(index)
    to_come = sum(spare)

    def fits(holders: WorkerSet) -> bool:
        after = [free - (holders >> worker & 1) for worker, free in enumerate(room)]
        in_zones = sum(min(to_come, sum(after[worker] for worker in members(zone))) for zone in rules.zones)
        return (
            min(after) >= 0
            and sum(min(free, to_come) for free in after) >= rules.min_replicas * to_come
            and in_zones >= rules.min_zones * to_come
        )

    for file, records in enumerate(spare):
        for _ in range(records):
            to_come -= 1
            most_cut_first = sorted(cut_short[file], key=lambda index: rounded[index].size - pieces[index].size)
            index = next((index for index in most_cut_first if fits(rounded[index].holders)), len(rounded))
            if index == len(rounded):
                roomiest = sorted((k for k, free in enumerate(room) if free > 0), key=lambda k: -room[k])
                rounded.append(Held(file, 0, rules.complete(0, roomiest, rules.min_replicas)))
                if not rules.allows(rounded[index].holders):
                    raise NoRoom("too little capacity: the last few records do not fit; add a little more")
            rounded[index] = rounded[index]._replace(size=rounded[index].size + record_bytes)
            for worker in members(rounded[index].holders):
                room[worker] -= 1
    return sorted((piece for piece in rounded if piece.size), key=lambda piece: piece.file)
