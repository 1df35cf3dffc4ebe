"""Record formats. The shuffle sees only bytes; a format says what the records are and how they sort."""

from collections.abc import Iterable
from importlib import import_module

from hetcdc.codecs import CODECS
from hetcdc.errors import BadInput, needing_extra
from hetcdc.formats.ordering import Boundaries, Mark
from hetcdc.formats.protocol import Chunk, Format, Records
from hetcdc.v1.job_pb2 import Sort

__all__ = ["Boundaries", "Chunk", "Format", "Mark", "Records", "agreed_format", "format_named", "name_by_extension"]

NAMES = ("tera", "lines", "csv", "jsonl", "parquet")
_CLASSES = {
    "tera": "tera.Tera",
    "lines": "lines.Lines",
    "pairs": "lines.Pairs",
    "csv": "tables.csv.Csv",
    "jsonl": "tables.jsonl.JsonLines",
    "parquet": "tables.parquet.Parquet",
}
TABLES = ("csv", "jsonl", "parquet")
_EXTENSIONS = {".tera": "tera", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}


def require_format(name: str) -> str:
    if name not in NAMES:
        raise BadInput(f"the format {name!r} is not supported; --format takes {', '.join(NAMES)}")
    return name


def format_named(name: str, sort: Sort | None = None, schema: bytes = b"") -> Format:
    module, _, attribute = _CLASSES[name if name in _CLASSES else require_format(name)].rpartition(".")
    with needing_extra("tables", f"the format {name}"):
        made: Format = getattr(import_module(f"{__name__}.{module}"), attribute)(sort, schema)
    return made


def record_bytes_of(name: str) -> int:
    """The coordinator asks this, and needs no pyarrow."""
    return 0 if name in TABLES else format_named(name).record_bytes


def name_by_extension(file_name: str) -> str:
    stem, dot, extension = file_name.lower().rpartition(".")
    if any(dot + extension == codec.suffix for codec in CODECS.values()):
        return name_by_extension(stem)
    return _EXTENSIONS.get(dot + extension, "lines")


def agreed_format(defaults: Iterable[tuple[str, str]]) -> str:
    """The one format of some inputs, given each input's name and its own default format."""
    examples = {name: example for example, name in defaults}
    if len(examples) > 1:
        found = ", ".join(f"{example} is {name}" for name, example in examples.items())
        raise BadInput(f"the inputs differ in format ({found}); pass --format")
    return next(iter(examples))
