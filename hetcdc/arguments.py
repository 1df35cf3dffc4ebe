"""The loose forms that the Python interface takes."""

import os
from collections.abc import Iterable, Mapping

type Place = str | os.PathLike[str]
type Paths = Place | Iterable[Place]


def path_list(paths: Paths) -> list[str]:
    return [os.fsdecode(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def as_texts(values: Mapping[str, object] | None) -> dict[str, str]:
    """As they would come from a command line."""
    return {name: str(value) for name, value in (values or {}).items()}
