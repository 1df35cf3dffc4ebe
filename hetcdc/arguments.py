"""The loose forms that the Python interface takes."""

import os
import re
from collections.abc import Iterable, Mapping

from hetcdc.errors import BadInput

type Place = str | os.PathLike[str]
type Paths = Place | Iterable[Place]


def path_list(paths: Paths) -> list[str]:
    return [os.fsdecode(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def as_texts(values: Mapping[str, object] | None) -> dict[str, str]:
    """As they would come from a command line."""
    texts = {name: str(value) for name, value in (values or {}).items()}
    for name, text in texts.items():
        if re.search("[\ud800-\udfff]", name + text):
            raise BadInput(f"{name}={text} is not UTF-8; put such bytes in a side file")
    return texts
