"""Hadoop Streaming's conventions: its properties, its environment, and what programs report on stderr."""

import re
from collections.abc import Iterable, Mapping
from functools import partial

from hetcdc.engine.children import PRINTED_BYTES
from hetcdc.errors import BadInput
from hetcdc.formats.fields import Fields, LineKeys
from hetcdc.formats.strings import Strings
from hetcdc.v1.worker_pb2 import Effects

_OLD_NAMES = {
    "mapreduce.map.output.key.field.separator": "map.output.key.field.separator",
    "mapreduce.partition.keypartitioner.options": "mapred.text.key.partitioner.options",
    "mapreduce.partition.keycomparator.options": "mapred.text.key.comparator.options",
    "mapreduce.job.reduces": "mapred.reduce.tasks",
}
_COUNTER = re.compile(r"reporter:counter:([^,]*),(.*),\s*(-?\d{1,18})\s*")


def property_of(properties: Mapping[str, str], name: str, default: str = "") -> str:
    return properties.get(name, properties.get(_OLD_NAMES.get(name, name), default))


def number_of(properties: Mapping[str, str], name: str) -> int | None:
    if (text := property_of(properties, name)) and not re.fullmatch(r"[0-9]{1,9}", text):
        raise BadInput(f"{name} takes a whole number, not {text!r}")
    return int(text) if text else None


class KeyFields:
    """A line's key is its first fields. Within the key, some fields may choose the reducer, and some the order."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        get = partial(property_of, properties)
        self._separator = _separator(get("stream.map.output.field.separator", "\t"))
        self._fields = number_of(properties, "stream.num.map.output.key.fields") or 1
        within = _separator(get("mapreduce.map.output.key.field.separator", self._separator.decode()))
        leading = number_of(properties, "num.key.fields.for.partition")
        partitioner = f"-k1,{leading}" if leading else get("mapreduce.partition.keypartitioner.options")
        self._partition = _line_keys(partitioner, within)
        self._order = _line_keys(get("mapreduce.partition.keycomparator.options"), within)
        field = max(self._partition.last_start, self._order.last_start)
        if within == self._separator and field > self._fields:
            raise BadInput(
                f"the key options name field {field}, and the key ends with field {self._fields}; "
                f"pass --key-fields {field}"
            )

    def for_partition(self, lines: Strings) -> Strings:
        return self._partition(self._keys(lines))

    def for_order(self, lines: Strings) -> Strings:
        return self._order(self._keys(lines))

    def _keys(self, lines: Strings) -> Strings:
        return lines.between(lines.starts, Fields(lines, self._separator).end_of(self._fields))


def _separator(text: str) -> bytes:
    separator = b"\t" if text == "\\t" else text.encode()
    if len(separator) != 1:
        raise BadInput(f"a field separator is one byte, not {text!r}")
    return separator


def _line_keys(options: str, separator: bytes) -> LineKeys:
    keys, flags = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if word.startswith("-k"):
            keys.append(word[2:])
        elif re.fullmatch(r"-[nr]+", word):
            flags += word
        else:
            raise BadInput(f"key options are -k, -n and -r, as in '-k1,1 -k2,2nr', not {word!r}")
    return LineKeys(keys, separator, "n" in flags, "r" in flags)


def as_variables(properties: Mapping[str, str]) -> dict[str, str]:
    return {re.sub(r"[^A-Za-z0-9]", "_", name): value for name, value in properties.items()}


def read_reports(stderr: Iterable[bytes], effects: Effects) -> None:
    """Counters are named GROUP.COUNTER."""
    printed = effects.printed
    for line in (raw.decode(errors="backslashreplace") for raw in stderr):
        if counter := _COUNTER.fullmatch(line):
            effects.counters[f"{counter[1]}.{counter[2]}"] += int(counter[3])
        elif line.startswith("reporter:status:"):
            effects.status = line.removeprefix("reporter:status:").strip()[:200]
        else:
            printed = (printed + line)[-PRINTED_BYTES:]
    effects.printed = printed
