"""Problems and plans, as users write and read them. Sizes are in any one unit."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAX_WORKERS = 256
MAX_BATCHES = 2100


@dataclass(frozen=True)
class Worker:
    name: str
    capacity: float = math.inf
    reduce_share: float = 1
    uplink: float | None = None
    """How fast it sends, in any one unit. A worker that does not say counts as the fastest."""
    zone: str = ""
    """Its failure domain. A worker without one is a zone of its own."""


@dataclass(frozen=True)
class File:
    name: str
    size: float
    origin: str | None = None
    """The worker that has it now. Where files may be split, it is kept among the holders if it can be."""


@dataclass(frozen=True)
class Problem:
    workers: Sequence[Worker]
    files: Sequence[File]
    split: bool = False
    min_replicas: int = 1
    replication: float | None = None
    """Caps the total stored at this many times the input."""
    max_batches: int = MAX_BATCHES
    """Splitting makes no more batches than this, unless the capacities leave no choice."""
    in_bytes: bool = False
    """Show sizes as bytes in messages."""


class Piece(NamedTuple):
    """Some or all of a file, and its holders."""

    file: str
    bytes: float
    workers: frozenset[str]


class Part(NamedTuple):
    """Bytes for one receiver, from the map output of the batch that `holders` hold."""

    receiver: str
    holders: frozenset[str]
    bytes: float


class Packet(NamedTuple):
    """The XOR of its parts. Its load is the longest of them."""

    sender: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Plan:
    load: float
    lower_bound: float
    bound_class: str
    """The schemes that cannot go below `lower_bound`."""
    placement: Sequence[Piece]
    schedule: Sequence[Packet]


type PlacementFunction = Callable[[Problem], Iterable[Piece]]
type SchedulerFunction = Callable[[Sequence[Worker], Sequence[Part]], Iterable[Packet]]
"""Takes the workers, and one part for all that each receiver needs from each batch."""
