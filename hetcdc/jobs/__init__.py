"""MapReduce jobs in Python. This package runs in child processes, which must start quickly: it imports little."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hetcdc.jobs.records import Cursor

type Pairs = Iterable[tuple[Any, Any]] | None


class _InMap[T]:
    """Unlike a property, it lets a job use the same name for an attribute of its own."""

    def __init__(self, read: Callable[[Job], T]) -> None:
        self._read = read
        self.__doc__ = read.__doc__

    def __get__(self, job: Job, owner: type | None = None) -> T:
        if not hasattr(job, "_hetcdc_cursor"):
            raise AttributeError(f"self.{self._read.__name__} is known only in map; yield it in the value")
        return self._read(job)


class Job:
    """Subclass it, and define `map` and usually `reduce`. Each of them yields (key, value) pairs.

    These are optional too:

    - `combine(key, values)`: shrinks a key's values before they travel. It may run any number of times.
    - `partition(key, reducers) -> int`: which output part a key goes to.
    - `sort_key(value)`: the order in which `reduce` gets a key's values. Without it, that is the input's order.
    - `map_batch(batch)`: takes a table's rows as a `pyarrow.RecordBatch`, in place of `map`.

    A new copy of the job is made for each block of input, and for each output part.
    """

    lines_as_bytes: bool = False
    """Set it to have `map` get each line as `bytes`."""
    params: Mapping[str, str] = MappingProxyType({})
    """What was given with --param."""
    _hetcdc_cursor: Cursor
    _hetcdc_counters: dict[str, int]

    if TYPE_CHECKING:

        def map(self, record: Any, /) -> Pairs: ...

        def reduce(self, key: Any, values: Iterator[Any], /) -> Pairs: ...

    def setup(self) -> None:
        """Runs before the first `map` or `reduce` of this copy."""

    def finish(self) -> Pairs:
        """Runs after this copy's last `map`, and may yield pairs as `map` does."""
        return None

    def finish_reduce(self) -> Pairs:
        """Runs after this copy's last `reduce`, and may yield pairs as `reduce` does."""
        return None

    def count(self, name: str, amount: int = 1) -> None:
        """Add to a counter in the job's report. Work that runs on several workers counts once."""
        self._hetcdc_counters[name] = self._hetcdc_counters.get(name, 0) + amount

    @_InMap
    def file(self) -> str:
        """In `map`: the file's name, below the folder that was named as input."""
        return self._hetcdc_cursor.feed.name

    @_InMap
    def path(self) -> str:
        """In `map`: the file's whole path or URL, or `dataset:NAME/FILE`."""
        return self._hetcdc_cursor.feed.path

    @_InMap
    def offset(self) -> int:
        """In `map`: the bytes before the record in its file, after any decompression."""
        return self._hetcdc_cursor.offset()


class Chain:
    """Jobs that run one after another. Each `map` after the first gets the (key, value) pairs of the job before."""

    params: Mapping[str, str] = MappingProxyType({})

    def steps(self) -> Iterable[Job | type[Job]]:
        raise NotImplementedError(f"{type(self).__name__} must define steps()")
