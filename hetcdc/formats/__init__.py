"""Record formats. The shuffle sees only bytes; a format says what the records are and how they sort."""

from collections.abc import Iterable
from pathlib import PurePath

from hetcdc.errors import BadInput
from hetcdc.formats.protocol import Boundaries, Format, Mark, Records
from hetcdc.formats.tera import Tera

__all__ = ["Boundaries", "Format", "Mark", "Records", "agreed_format", "format_named", "name_by_extension"]

_FORMATS: dict[str, Format] = {"tera": Tera()}
_EXTENSIONS = {".tera": "tera", ".csv": "csv", ".jsonl": "jsonl", ".parquet": "parquet"}


def format_named(name: str) -> Format:
    if name not in _FORMATS:
        raise BadInput(f"the format {name!r} is not supported; --format takes {', '.join(_FORMATS)}")
    return _FORMATS[name]


def name_by_extension(path: PurePath) -> str:
    return _EXTENSIONS.get(path.suffix.lower(), "lines")


def agreed_format(defaults: Iterable[tuple[str, str]]) -> Format:
    """The one format of some inputs, given each input's name and its own default format."""
    examples = {name: example for example, name in defaults}
    for name, example in examples.items():
        if name not in _FORMATS:
            raise BadInput(
                f"{example} would be read as {name}, which is not supported; "
                "if it holds 100-byte records, pass --format tera"
            )
    if len(examples) > 1:
        found = ", ".join(f"{example} is {name}" for name, example in examples.items())
        raise BadInput(f"the inputs differ in format ({found}); pass --format")
    return _FORMATS[next(iter(examples))]
