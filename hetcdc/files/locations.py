"""What INPUT and OUTPUT can name."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from hetcdc.errors import BadInput

MAX_NAME_CHARACTERS = 200
SHARED_DISK = "file:// means a shared disk, mounted at the same path on every worker"


@dataclass(frozen=True)
class ClientPath:
    """A file, folder or glob on the client."""

    path: str

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True)
class SharedPath:
    """A file, folder or glob on a disk that the workers share."""

    path: str

    def __str__(self) -> str:
        return "file://" + quote(os.fsencode(self.path), safe="/*?[]")


@dataclass(frozen=True)
class LocalPath:
    """A file, folder or glob on each worker's own disk."""

    path: str

    def __str__(self) -> str:
        return "local://" + quote(os.fsencode(self.path), safe="/*?[]")


@dataclass(frozen=True)
class ObjectPath:
    """An object, a prefix or a glob in S3."""

    url: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"s3://[\w.-]+(/.*)?", self.url) or not self.url.isprintable():
            # The text is not repeated, since people do put their keys there.
            raise BadInput("write an S3 location as s3://BUCKET/KEY; its credentials are the workers' AWS_* variables")

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True)
class DatasetName:
    name: str

    def __post_init__(self) -> None:
        if not (0 < len(self.name) <= MAX_NAME_CHARACTERS and self.name.isprintable()):
            raise BadInput(f"a dataset's name is 1 to {MAX_NAME_CHARACTERS} printable characters, not {self.name!r}")

    def __str__(self) -> str:
        return f"dataset:{self.name}"


@dataclass(frozen=True)
class Scratch:
    """A client's files on their way into or out of a job."""

    id: str = ""

    def __str__(self) -> str:
        return f"scratch:{self.id}"


type WorkerPath = SharedPath | LocalPath | ObjectPath
type Location = ClientPath | WorkerPath | DatasetName | Scratch


def parse_location(text: str) -> Location:
    if not text:
        raise BadInput("an input or output is empty; name a path, dataset:NAME or file:///PATH")
    if "\0" in text or (text.startswith(("file:", "local:")) and "%00" in text):
        raise BadInput(f"{text!r} has a zero byte, which no name can")
    if text.startswith("dataset:"):
        return DatasetName(text.removeprefix("dataset:"))
    if scratch := re.fullmatch(r"scratch:([0-9a-f]*)", text):
        return Scratch(scratch[1])
    if url := re.fullmatch(r"(file|local)://(?:localhost)?(/.*)", text, re.DOTALL):
        return (SharedPath if url[1] == "file" else LocalPath)(os.fsdecode(unquote_to_bytes(os.fsencode(url[2]))))
    if url := re.match(r"(file|local)://", text):
        raise BadInput(f"{text} is not an absolute path; write it as {url[1]}:///PATH, with three slashes")
    if text.startswith("s3://"):
        return ObjectPath(text)
    if url := re.match(r"([a-zA-Z][\w+.-]*)://", text):
        raise BadInput(f"{url[1]}:// is not supported; use a path, dataset:NAME, file://, local:// or s3://")
    return ClientPath(text)


def dataset_name(text: str) -> DatasetName:
    """For a command that takes only a dataset, where the prefix is optional."""
    return DatasetName(text.removeprefix("dataset:"))


def local_path(location: Location) -> Path:
    """For a command that runs on the client alone."""
    if not isinstance(location, ClientPath | SharedPath):
        raise BadInput(f"{location} is not a path")
    return Path(location.path)
