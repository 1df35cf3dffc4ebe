"""Running a job's methods: one map task over a block, or one reduce task over a partition."""

import copy
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from typing import Any
from zlib import crc32

from hetcdc.feeds import Feed
from hetcdc.jobs import Job
from hetcdc.jobs.histogram import Histogram
from hetcdc.jobs.keys import MisusedJob, encode, unusable
from hetcdc.jobs.pages import ORDER, Entry, dumps, write_run
from hetcdc.jobs.records import Cursor

type Pair = tuple[Any, Any]

_IMMUTABLE = frozenset({int, float, str, bytes, bool, type(None)})
_PAIRS = (tuple, list)
_MAX_BATCH = 1 << 11
_KEY_BYTES = 250
"""About what a short key takes in memory, with its list and its place in the dictionary."""
_NOTHING = object()
_IS_GENERATOR = 0x20
"""inspect.CO_GENERATOR. That module is slow to import."""


def prepared(job: Job, params: Mapping[str, str]) -> Job:
    """A new copy, set up."""
    job = copy.deepcopy(job)
    job.params, job._hetcdc_counters = params, {}
    job.setup()
    return job


def _frozen(value: Any) -> Any:
    """A mapper may change a list after it has yielded it."""
    if type(value) is tuple and _IMMUTABLE.issuperset(map(type, value)):
        return value
    return pickle.loads(dumps(value))


def checked(pairs: Iterable[Any] | None, method: str) -> Iterator[Pair]:
    for pair in pairs or ():
        if not isinstance(pair, _PAIRS) or len(pair) != 2:
            raise not_a_pair(method, pair)
        yield pair[0], pair[1]


def not_a_pair(method: str, found: object) -> MisusedJob:
    return MisusedJob(f"{method} must yield (key, value) pairs, and it gave {repr(found)[:200]}")


def mapped(job: Job, feed: Feed) -> Iterator[Any]:
    batches = hasattr(job, "map_batch")
    if batches and feed.kind != "arrow":
        raise MisusedJob("map_batch takes the rows of csv, jsonl or parquet; define map for this input")
    job._hetcdc_cursor = Cursor(feed, batches, job.lines_as_bytes)
    return map_each(job, job._hetcdc_cursor.records())


def map_each(job: Job, records: Iterable[Any]) -> Iterator[Any]:
    method: Any = getattr(job, "map_batch", None) or job.map
    if hasattr(method, "__code__") and method.__code__.co_flags & _IS_GENERATOR:
        return chain.from_iterable(map(method, records))
    # To the built-in map, a StopIteration from a plain function would be the end of the records.
    return chain.from_iterable(method(record) or () for record in records)


class Grouper:
    """Collects a map's pairs, and emits them as one sorted run for each partition whenever memory is full."""

    def __init__(self, job: Job, partitions: int, memory_bytes: int, emit: Callable[[list[bytes]], None]) -> None:
        self._job = job
        self._partitions = partitions
        self._memory_bytes = memory_bytes
        self._emit = emit
        self._groups: dict[Any, list[Any]] = defaultdict(list)
        self._ones = Histogram()
        self._is_counting = hasattr(job, "combine")
        self._batch = 1
        self._values = self._value_bytes = self._keys = self._key_bytes = 0

    def add(self, pairs: Iterator[Any]) -> None:
        groups, immutable = self._groups, _IMMUTABLE
        if self._is_counting:
            pairs = self._count(pairs)
        while True:
            pair: Any = _NOTHING
            for pair in islice(pairs, self._batch):
                if type(pair) is not tuple and not isinstance(pair, _PAIRS):
                    raise not_a_pair("map", pair)
                try:
                    key, value = pair
                    groups[key].append(value if type(value) in immutable else _frozen(value))
                except ValueError:
                    raise not_a_pair("map", pair) from None
                except TypeError:
                    raise unusable(pair[0]) from None
            if pair is _NOTHING:
                return
            each = 8 if type(value) is int and -5 <= value <= 256 else 48 + 2 * len(dumps(value))
            self._weigh(key, each, each * self._batch)

    def _count(self, pairs: Iterator[Any]) -> Iterator[Any]:
        """For as long as every pair is a string and 1, only count them, which needs no lists. Gives the rest."""
        one = 1
        while True:
            keys, odd = list[Any](), []
            for pair in islice(pairs, self._batch):
                try:
                    key, value = pair
                except TypeError, ValueError:
                    value = None
                if value is not one:
                    odd.append(pair)
                    break
                keys.append(key)
            if not keys and not odd:
                return pairs
            if self._counted(keys) and not odd:
                continue
            self.flush(late=keys if len(keys) > 1 else ())
            self._is_counting, self._batch = False, 1
            return chain(zip(keys, repeat(1)), odd, pairs)

    def _counted(self, keys: list[Any]) -> bool:
        """If they are all strings, it empties the list."""
        if not keys or type(last := keys[-1]) is not str:
            return False
        try:
            self._ones.update(keys)
        except TypeError:
            return False
        keys.clear()
        self._weigh(last, 8, 0)
        return True

    def _weigh(self, key: Any, each: int, value_bytes: int) -> None:
        """Weighing one pair of each batch is near enough, and gives the same answer on every holder."""
        self._values, self._value_bytes = self._values + self._batch, self._value_bytes + value_bytes
        keys, key_bytes = len(self._groups) or len(self._ones), 3 * len(encode(key))  # as it is, encoded, and in a page
        self._keys, self._key_bytes = keys, self._key_bytes + key_bytes * (keys - self._keys)
        self._batch = max(1, min(2 * self._batch, _MAX_BATCH, self._memory_bytes // (16 * (each + key_bytes))))
        if self._value_bytes + self._key_bytes + _KEY_BYTES * keys > self._memory_bytes:
            self.flush()

    def flush(self, late: Iterable[Any] = ()) -> None:
        """A failure in here is blamed on no record. So `late` keys, whose records have passed, are checked here."""
        for key in late:
            encode(key)
        if not self._groups and not self._ones.items():
            return
        runs: list[list[Entry]] = [[] for _ in range(self._partitions)]
        choose, count = getattr(self._job, "partition", None), self._partitions
        sort_key = getattr(self._job, "sort_key", None)
        for key, values in self._combined():
            code = encode(key)
            run = runs[_chosen(choose(key, count), count) if choose else crc32(code) % count]
            if sort_key:
                run += [(code, encode(sort_key(value)), key, [value]) for value in values]
            else:
                run.append((code, b"", key, values))
        for run in runs:
            run.sort(key=ORDER if sort_key else itemgetter(0))
        each = (self._value_bytes + self._key_bytes) // max(1, len(self._ones) or self._values) // 2
        self._emit([write_run(run, max(4, each)) for run in runs])
        self._groups.clear()
        self._ones.clear()
        self._values = self._value_bytes = self._keys = self._key_bytes = 0

    def _combined(self) -> Iterator[tuple[Any, list[Any]]]:
        """A key may come several times."""
        if not (combine := getattr(self._job, "combine", None)):
            yield from self._groups.items()
            return
        counted = ((key, repeat(1, count)) for key, count in self._ones.items())
        for key, values in chain(counted, self._groups.items()):
            for pair in combine(key, iter(values)) or ():
                if not isinstance(pair, _PAIRS) or len(pair) != 2:
                    raise not_a_pair("combine", pair)
                yield pair[0], [pair[1] if type(pair[1]) in _IMMUTABLE else _frozen(pair[1])]


def _chosen(partition: Any, count: int) -> int:
    if not hasattr(partition, "__index__") or not 0 <= partition < count:
        raise MisusedJob(f"partition must return an integer from 0 to {count - 1}, and it gave {partition!r}")
    return int(partition)


class Reducer:
    """An iterable of the job's output, which knows the key that it is at."""

    def __init__(self, job: Job, entries: Iterable[Entry]) -> None:
        self._job = job
        self._entries = entries
        self.key: Any = _NOTHING

    def place(self) -> str:
        return "" if self.key is _NOTHING else f"at the key {repr(self.key)[:200]}"

    def __iter__(self) -> Iterator[Pair]:
        reduce, values_of = self._job.reduce, itemgetter(3)
        for _, entries in groupby(self._entries, itemgetter(0)):
            _, _, self.key, first = next(entries)
            values = chain(first, chain.from_iterable(map(values_of, entries)))  # noqa: B031
            yield from checked(reduce(self.key, values), "reduce")
        self.key = _NOTHING
        yield from checked(self._job.finish_reduce(), "finish_reduce")
