"""A placement and a scheduler of your own.

hetcdc sort data -o sorted --workers 4 --replication 2 --placement examples/own_scheme.py:least_filled
hetcdc sort data -o sorted --workers 4 --replication 2 --scheduler examples/own_scheme.py:pairs
"""

from itertools import combinations

from hetcdc.planning import Packet, Part, Piece


def least_filled(problem):
    """Each file, the largest first, goes to the set of r workers that holds least and has room."""
    room = {worker.name: worker.capacity for worker in problem.workers}
    held = dict.fromkeys(combinations(room, int(problem.replication or 2)), 0)
    for file in sorted(problem.files, key=lambda file: -file.size):
        holders = min((names for names in held if all(room[name] >= file.size for name in names)), key=held.get)
        held[holders] += file.size
        for name in holders:
            room[name] -= file.size
        yield Piece(file.name, file.size, frozenset(holders))


def pairs(workers, demands):
    """XOR two demands wherever each receiver holds the other's batch and some worker holds both."""
    left = {(receiver, holders): size for receiver, holders, size in demands}
    for (a, a_holders), (b, b_holders) in combinations(left, 2):
        size = min(left[a, a_holders], left[b, b_holders])
        if size and a in b_holders and b in a_holders and a_holders & b_holders:
            yield Packet(min(a_holders & b_holders), [Part(a, a_holders, size), Part(b, b_holders, size)])
            left[a, a_holders] -= size
            left[b, b_holders] -= size
    yield from (Packet(min(holders), [Part(name, holders, size)]) for (name, holders), size in left.items() if size)
