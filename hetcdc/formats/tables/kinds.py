"""Reading a key that is written as text: which kind a column is, and its values as that kind."""

import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hetcdc.formats.strings import SLACK, Flags, Integers, Strings, starts_of
from hetcdc.formats.tables.arrays import array_of, flags_of, nulls_of, values_of
from hetcdc.formats.tables.by import Key
from hetcdc.formats.tables.keys import Column, column_of
from hetcdc.formats.tables.rows import BadRow

EXACT_BELOW = 2.0**53
"""Doubles hold every integer up to here."""
_REST_LIMIT, _REST_BYTES = 2**15 - 1, 128

_SPECIAL = r"[-+]?(?:nan|inf|infinity)"
_NUMBER = rf"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|{_SPECIAL}"
_PLAIN_NUMBER = rf"(?:-\d+\.?\d*|(?:0|[1-9]\d*)\.?|(?:0|[1-9]\d*)?\.\d+|-\.\d+)(?:e[-+]?\d+)?|{_SPECIAL}"
_TRUE, _BOOLEAN = "true|t|yes", "true|t|yes|false|f|no"
_MISSING = r"na|n/a|#n/a|null|none|nil|\\n|-|--|\?|\.|#[a-z/0]+[!?]"
_DATE = r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_TIME = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{1,9})\d*)?)?(?: ?(?P<half>[ap])m)?"
_ZONE = r" ?(?:z|utc|gmt|(?P<sign>[-+])(?P<east_hours>\d\d):?(?P<east_minutes>\d\d)?)"
_CLOCK = rf"[t ]{_TIME}(?:{_ZONE})?"
_MOMENT = rf"{_DATE}(?:{_CLOCK})?"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_GROUPING = r"[ '\x{a0}\x{202f}\x{2019}_]"
_CURRENCY = r"(?:\p{Sc}|%|usd|eur|gbp|chf)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DIGITS = rf"(?:\d{{1,3}}(?:(?:[.,]|{_GROUPING})\d{{3}})+|\d{{1,2}}(?:,\d\d)+,\d{{3}}|\d+)(?:[.,]\d+)?(?:e[-+]?\d+)?"
_WIDE_NUMBER = r"[-\x{ff0d}]?[\x{ff10}-\x{ff19}]+(?:[.\x{ff0e}][\x{ff10}-\x{ff19}]+)?"
_ODD_NUMBER = rf"{_WIDE_NUMBER}|[-+(\x{{2212}}]?(?:{_CURRENCY}\pZ?)?-?{_DIGITS}(?:\pZ?{_CURRENCY})?[-)]?"
_ODD_DATE = (
    rf"(?:{_YEAR_LAST}|\d\d?/\d\d?/\d\d|(?:[a-z]{{3,9}},? )?"
    rf"(?:\d\d?\.?[-/ ]{_MONTH}[-/ ]|{_MONTH} \d\d?,? )\d\d(?:\d\d)?)(?:[,: t]+\d\d?:\d\d.*)?"
)
_INFERRED = {"number": _PLAIN_NUMBER, "boolean": _BOOLEAN, "date": _DATE, "timestamp": _DATE + _CLOCK, "time": _TIME}
UNSEEN = "unseen"
"""The kind of a column that has only nulls in the sample."""


def _matching(texts: pa.Array, pattern: str) -> Flags:
    return flags_of(pc.match_substring_regex(texts, f"(?i)^(?:{pattern})$"))


def _without(texts: pa.Array, rows: Flags) -> pa.Array:
    """These rows become null."""
    return pc.if_else(array_of(rows.view(np.uint8)).cast(pa.bool_()), pa.nulls(len(texts), texts.type), texts)


def _trimmed(texts: pa.Array) -> pa.Array:
    texts = pc.ascii_trim_whitespace(texts)
    return _without(texts, np.diff(values_of(texts, np.int32, extra=1)) == 0)


def _shown(key: Key, texts: pa.Array, row: int) -> str:
    value = texts[row].as_buffer().to_pybytes()[:80].decode(errors="replace")
    return f"the column {key.name!r} has {value!r}"


def infer(key: Key, texts: pa.Array, json_strings: bool = False) -> Key:
    """As DuckDB does, except that a column is refused if it is nearly one of numbers or dates. It raises `BadRow`."""
    if key.forced:
        return key
    if texts.null_count == len(texts):
        return key._replace(kind=UNSEEN)
    trimmed = _trimmed(texts)
    empty = nulls_of(trimmed)
    kinds = {kind: _matching(trimmed, pattern) for kind, pattern in _INFERRED.items()}
    missing, as_text = _matching(trimmed, _MISSING), f"or pass {key.spelled('text')} to sort it as text"
    for kind, fits in kinds.items():
        if (fits | empty).all() and fits.any():
            if json_strings and kind == "number":
                cause = f"a number in a string; pass {key.spelled(kind)} to sort by value, {as_text}"
                raise BadRow(row := int(fits.argmax()), f"{_shown(key, texts, row)}, {cause}")
            return key._replace(kind="text" if json_strings and kind == "boolean" else kind)

    def refuse(usual: Flags, odd: Flags, cause: str) -> None:
        if odd.any() and (usual | odd | empty | missing).all():
            raise BadRow(row := int(odd.argmax()), f"{_shown(key, texts, row)}, {cause}, {as_text}")

    refuse(
        _matching(trimmed, _MOMENT),
        _matching(trimmed, _ODD_DATE),
        f"a date that is not year first; pass {key.spelled('dmy')} for 31/12/2026 or {key.spelled('mdy')} "
        "for 12/31/2026, write other dates as 2026-12-31",
    )
    numbers = _matching(trimmed, _NUMBER)
    refuse(
        numbers,
        _matching(trimmed, _ODD_NUMBER) & ~numbers,
        f"which is not a plain number; pass {key.spelled('number')} for 1,234.5 or "
        f"{key.spelled('decimal-comma')} for 1.234,5, remove any units and write others as -1234.5",
    )
    for kind in ("number", "date", "timestamp", "time"):
        if kinds[kind].any():
            refuse(kinds[kind], missing, f"among its {kind}s; pass {key.spelled(kind)} if that means null")
    # A stray word would otherwise turn a column of numbers into text, and 10 would come before 9.
    for kind, pattern in (("number", _NUMBER), ("date", _MOMENT), ("time", _TIME)):
        usual = _matching(trimmed, pattern)
        if 2 * usual.sum() > (~empty).sum():
            refuse(usual, ~(usual | empty), f"though most of it is {kind}s; correct it")
    return key._replace(kind="text")


def parse(key: Key, texts: pa.Array) -> Column:
    """It raises `BadRow`."""
    if key.kind == "text":
        return column_of(texts)
    if key.kind == UNSEEN:
        patterns = [_MOMENT, _TIME, _ODD_DATE, _NUMBER, _ODD_NUMBER]
        if (typed := np.logical_or.reduce([_matching(_trimmed(texts), pattern) for pattern in patterns])).any():
            raise BadRow(row := int(typed.argmax()), f"{_shown(key, texts, row)}, {unseen(key)}")
        return column_of(texts)
    if quick := _QUICK.get(key.kind):
        with suppress(pa.ArrowInvalid):
            return quick(texts)
    trimmed = _trimmed(texts)
    if key.forced:
        trimmed = _respelled(key.kind, _without(trimmed, _matching(trimmed, _MISSING)))
    if key.kind == "time":
        trimmed = pc.replace_substring_regex(trimmed, r"^(\d)", r"2000-01-01 \1", max_replacements=1)
    pattern, read = _READERS.get(key.kind, (_MOMENT, _moments))
    fits = _matching(trimmed, pattern)
    column = read(_without(trimmed, ~fits))
    if (misfits := column.nulls & ~nulls_of(trimmed)).any():
        row = int(misfits.argmax())
        cause = f"does not fit {key.spelled(key.kind)}" if key.forced else f"is not a {key.kind} as its others are"
        means_null = not key.forced and _matching(trimmed, _MISSING)[row]
        cure = f"pass {key.spelled(key.kind)} if that means null" if means_null else "correct it"
        raise BadRow(row, f"{_shown(key, texts, row)}, which {cause}; {cure}, or pass {key.spelled('text')}")
    return column


def unseen(key: Key) -> str:
    return f"but only nulls were sampled; name its kind, as in {key.spelled('number')} or :timestamp or :text"


def _respelled(kind: str, texts: pa.Array) -> pa.Array:
    """Rewrite what only a named kind accepts."""
    if kind in ("dmy", "mdy"):
        return pc.replace_substring_regex(texts, f"^{_YEAR_LAST}", r"\3-\2-\1" if kind == "dmy" else r"\3-\1-\2")
    if kind not in ("number", "decimal-comma"):
        return texts
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    group, point = (",", r"\.") if kind == "number" else (r"\.", ",")
    group = f"(?:{group}|{_GROUPING})"
    grouped = _matching(texts, rf"[-+]?[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}(?:{point}\d*)?")
    joined = pc.replace_substring_regex(_without(texts, ~grouped), group, "")
    # A separator that is out of place must not pass for a decimal point.
    texts = pc.coalesce(joined, pc.replace_substring_regex(texts, group, "x"))
    return pc.replace_substring_regex(texts, point, ".")


def numbers(values: pa.Array) -> Column:
    """From int64, from doubles, or from text. A number is its nearest double, and for an integer, what that is off by.

    So every part of a column gives the same keys, whether or not it has only integers.
    """
    nulls, doubles = nulls_of(values), values_of(values.cast(pa.float64(), safe=False), np.float64)
    rests, lengths, wide = np.zeros(len(values), np.int16), np.zeros(len(values), np.intp), []
    large = np.flatnonzero((np.abs(doubles) >= EXACT_BELOW) & ~nulls)
    if len(large) and not pa.types.is_floating(values.type):
        some = values.take(array_of(large))
        try:
            exact, near = values_of(some.cast(pa.int64()), np.int64), doubles[large]
            rests[large] = exact - np.where(near < 2.0**63, near, -near).astype(np.int64)  # 2**63 wraps around
        except pa.ArrowInvalid:
            for row, text in zip(large.tolist(), some.to_pylist(), strict=True):
                if text.lstrip("+-").isdigit() and math.isfinite(doubles[row]):
                    rest = int(Decimal(text)) - int(doubles[row])
                    rests[row] = max(-_REST_LIMIT, min(rest, _REST_LIMIT))
                    if abs(rest) >= _REST_LIMIT:
                        lengths[row] = _REST_BYTES
                        wide.append(rest.to_bytes(_REST_BYTES, signed=True))
    tails = Strings(np.frombuffer(b"".join((*wide, bytes(SLACK))), np.uint8), starts_of(lengths), lengths)
    return Column(nulls, [doubles, rests], tails, tails_follow_words=True)


def _booleans(texts: pa.Array) -> Column:
    return Column(nulls_of(texts), [_matching(texts, _TRUE).view(np.uint8)])


def _iso_moments(texts: pa.Array) -> Column:
    try:
        moments = texts.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        moments = texts.cast(pa.timestamp("us", "UTC"))
    return Column(nulls_of(texts), [values_of(moments, np.int64), np.zeros(len(texts), np.int16)])


def _moments(texts: pa.Array) -> Column:
    """Microseconds and nanoseconds, in UTC. A date or time that does not exist comes back as null."""
    parts = pc.extract_regex(pc.ascii_lower(texts), f"^{_MOMENT}$")

    def number(name: str) -> Integers:
        digits = pc.ascii_rpad(parts.field(name), 9, "0") if name == "fraction" else parts.field(name)
        return values_of(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()), np.int64)

    year, month, day, hour, minute, second = map(number, ("year", "month", "day", "hour", "minute", "second"))
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    exists = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months) & (minute < 60) & (second <= 60)
    halved = _matching(parts.field("half"), "a|p")
    exists &= hour * 3600 + minute * 60 + second <= np.where(halved, 13 * 3600 - 1, 24 * 3600)
    hour = np.where(halved, hour % 12 + 12 * _matching(parts.field("half"), "p"), hour)
    east = (number("east_hours") * 60 + number("east_minutes")) * np.where(_matching(parts.field("sign"), "-"), -1, 1)
    seconds = ((days.astype(np.int64) * 24 + hour) * 60 + minute - east) * 60 + second
    micros, nanos = np.divmod(number("fraction"), 1000)
    return Column(nulls_of(texts) | ~exists, [seconds * 10**6 + micros, nanos.astype(np.int16)])


type _Read = Callable[[pa.Array], Column]
_QUICK: dict[str, _Read] = {"number": numbers, "date": _iso_moments, "timestamp": _iso_moments}
"""These take the usual spellings, and raise at any other."""
_READERS: dict[str, tuple[str, _Read]] = {
    "number": (_NUMBER, numbers),
    "decimal-comma": (_NUMBER, numbers),
    "boolean": (_BOOLEAN, _booleans),
}
