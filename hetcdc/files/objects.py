"""S3, through obstore, with this process's own AWS_* settings."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from itertools import takewhile
from pathlib import Path, PurePosixPath

from hetcdc.errors import AlreadyExists, BadInput, BadState, Denied, NotFound, needing_extra
from hetcdc.files.finding import is_hidden, is_literal, require_few
from hetcdc.files.outputs import MARKER, Marker, is_part, require_replaceable
from hetcdc.files.reading import FileChanged
from hetcdc.sizes import MIB
from hetcdc.v1.storage_pb2 import File, Origin

with needing_extra("s3", "s3://"):
    import obstore
    from obstore import exceptions
    from obstore.store import S3Store

_MIN_UPLOAD_PART_BYTES, _MAX_UPLOAD_PARTS = 5 * MIB, 9000
_SETTINGS = "check the workers' AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL"


@lru_cache(maxsize=64)
def _store(bucket: str) -> S3Store:
    # As an argument, this would hide all of the connection's other settings in the environment.
    os.environ.setdefault("AWS_TIMEOUT", "600s")
    return S3Store(bucket, retry_config={"max_retries": 6, "retry_timeout": timedelta(seconds=60)})


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key.strip("/")


@contextmanager
def _asking(url: str) -> Iterator[None]:
    """Only the error's code is passed on, since a server's answer may quote the request's credentials."""
    try:
        yield
    except exceptions.PreconditionError:
        raise FileChanged(url.encode()) from None
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        text = str(error)
        found = re.search(r"<Code>(\w+)</Code>|status code: (\d{3}[\w ]*)(?!.*<Code>)", text, re.DOTALL)
        code = found and (found[1] or found[2])
        if code == "NoSuchBucket":
            raise NotFound(f"{url}: there is no bucket {_split(url)[0]}") from None
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
            raise NotFound(f"{url} does not exist") from None
        if re.search(r"status code: 40[13]", text):
            raise Denied(f"{url}: S3 refused access ({code}); {_SETTINGS}") from None
        raise BadState(f"{url}: {code or text.partition('\n')[0][:300]}; {_SETTINGS}") from None


def _below(url: str) -> Iterator[File]:
    bucket, prefix = _split(url)
    with _asking(url):
        for page in obstore.list(_store(bucket), prefix or None, chunk_size=1000):
            for found in page:
                yield _file(
                    bucket, found["path"], found["path"][len(prefix) :].lstrip("/"), found["size"], found["e_tag"]
                )


def _file(bucket: str, key: str, name: str, size: int, etag: str | None) -> File:
    return File(name=name.encode(), size=size, origin=Origin(path=f"s3://{bucket}/{key}".encode(), etag=etag or ""))


def find_objects(urls: Sequence[str]) -> list[File]:
    found: list[File] = []
    for url in urls:
        matches = _matches(url)
        if not matches:
            raise NotFound(f"{url} matches no object")
        found += sorted(matches, key=lambda file: file.name.split(b"/"))
        require_few(url, len(found))
    return found


def _matches(url: str) -> list[File]:
    bucket, key = _split(url)
    steps = key.split("/")
    root = list(takewhile(is_literal, steps))
    pattern, matches = "/".join(steps[len(root) :]), []
    for file in _below(f"s3://{bucket}/{'/'.join(root)}"):
        name = PurePosixPath(file.name.decode())
        wanted = not pattern or any(path.full_match(pattern) for path in (name, *name.parents[:-1]))
        if wanted and name.parts and not any(map(is_hidden, name.parts)):
            matches.append(file)
            require_few(url, len(matches))
    if key and not matches:  # one object, whose name may have brackets or stars in it
        with suppress(NotFound), _asking(url):
            found = obstore.head(_store(bucket), key)
            return [_file(bucket, key, steps[-1], found["size"], found["e_tag"])]
    folders = {parent for file in matches for parent in PurePosixPath(file.name.decode()).parents}
    return [file for file in matches if file.size or PurePosixPath(file.name.decode()) not in folders]


def read_marker(url: str) -> Marker | None:
    bucket, prefix = _split(url)
    with suppress(NotFound), _asking(url):
        return Marker.parse(bytes(obstore.get(_store(bucket), f"{prefix}/{MARKER}").bytes()))
    return None


class ListedObject:
    """Every read checks that it is still the object that was listed."""

    def __init__(self, file: File) -> None:
        self._url = file.origin.path.decode()
        self._etag = file.origin.etag or None

    def read_into(self, position: int, out: memoryview, /) -> None:
        bucket, key = _split(self._url)
        with _asking(self._url):
            wanted = position, position + len(out)
            if out:
                out[:] = obstore.get(_store(bucket), key, options={"range": wanted, "if_match": self._etag}).bytes()

    def verify(self) -> None:
        pass


class OutputPrefix:
    """S3 has no rename. So parts are multipart uploads that are completed at the commit, and `_SUCCESS` comes last."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._bucket, self._prefix = _split(url)
        if not self._prefix:
            raise BadInput(f"{url} is a whole bucket; name a prefix in it, such as {self._url}/output")
        self._uploads: list[asyncio.Task[object]] = []
        self._committed = asyncio.Event()

    def check(self, overwrite: bool, inputs: Iterable[bytes], resuming: bool) -> None:
        for path in map(os.fsdecode, inputs):
            if f"{path}/".startswith(f"{self._url}/"):
                raise BadInput(f"the output {self._url} would replace the input {path}; name another output")
        names = [name for file in _below(self._url) if (name := file.name.decode())]
        marker = read_marker(self._url) if MARKER in names else None
        if resuming:
            names = [name for name in names if not is_part(name)]
        require_replaceable(self._url, names, {MARKER, *marker.parts} if marker else (), overwrite)
        with suppress(NotFound), _asking(self._url):
            if obstore.head(_store(self._bucket), self._prefix)["size"]:
                raise AlreadyExists(f"the output {self._url} is an object; name another output")

    async def upload(self, path: Path, name: str) -> None:
        """Send all but the last few megabytes."""
        sent, step = asyncio.Event(), max(_MIN_UPLOAD_PART_BYTES, path.stat().st_size // _MAX_UPLOAD_PARTS)

        async def content() -> AsyncIterator[bytes]:
            with path.open("rb") as file:
                while data := await asyncio.to_thread(file.read, step):
                    yield data
            sent.set()
            await self._committed.wait()

        async def put() -> None:
            try:
                with _asking(f"{self._url}/{name}"):
                    store, key = _store(self._bucket), f"{self._prefix}/{name}"
                    if path.stat().st_size:
                        await obstore.put_async(store, key, content(), chunk_size=step, max_concurrency=4)
                    else:  # a multipart upload cannot be empty
                        await obstore.put_async(store, key, b"".join([data async for data in content()]))
            finally:
                sent.set()

        self._uploads.append(task := asyncio.create_task(put()))
        await sent.wait()
        if task.done():
            task.result()

    async def complete(self) -> None:
        await asyncio.to_thread(self._delete, [MARKER])
        self._committed.set()
        await asyncio.gather(*self._uploads)

    def abandon(self) -> None:
        while self._uploads:
            self._uploads.pop().cancel()

    def publish(self, marker: Marker) -> None:
        names = (file.name.decode() for file in _below(self._url))
        self._delete([name for name in names if is_part(name) and name not in marker.parts])
        with _asking(self._url):
            obstore.put(_store(self._bucket), f"{self._prefix}/{MARKER}", marker.serialise())

    def _delete(self, names: Sequence[str]) -> None:
        with suppress(NotFound), _asking(self._url):
            obstore.delete(_store(self._bucket), [f"{self._prefix}/{name}" for name in names])
