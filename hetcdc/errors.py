"""Failures that a user can act on. Each kind travels as one gRPC status code."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar


class HetcdcError(Exception):
    """The message names the cause and, where there is one, the cure."""

    code: ClassVar[str] = "INTERNAL"
    peer: str | None = None
    """The id of the worker that bytes were being sent to, if that is what failed."""

    def __str__(self) -> str:
        # A file name that is not UTF-8 must still fit a protobuf string.
        return super().__str__().encode(errors="backslashreplace").decode()


class BadInput(HetcdcError):
    code = "INVALID_ARGUMENT"


class BadRecord(BadInput):
    """The cause is on this line, counted from this position of a job's input."""

    def __init__(self, message: str, position: int, line: int) -> None:
        super().__init__(message)
        self.position, self.line = position, line


class NotFound(HetcdcError):
    code = "NOT_FOUND"


class AlreadyExists(HetcdcError):
    code = "ALREADY_EXISTS"


class NoRoom(HetcdcError):
    code = "RESOURCE_EXHAUSTED"


class BadState(HetcdcError):
    code = "FAILED_PRECONDITION"


class Aborted(HetcdcError):
    """Something that the work relied on went away or changed. Trying again may succeed."""

    code = "ABORTED"


class DataLoss(HetcdcError):
    code = "DATA_LOSS"


class Unreachable(HetcdcError):
    code = "UNAVAILABLE"


class Denied(HetcdcError):
    code = "PERMISSION_DENIED"


_KINDS = {kind.code: kind for kind in HetcdcError.__subclasses__()}
_OS_KINDS: dict[int | None, type[HetcdcError]] = {errno.ENOENT: NotFound, errno.ENOSPC: NoRoom, errno.EDQUOT: NoRoom}


def from_code(code: str, message: str) -> HetcdcError:
    return _KINDS.get(code, HetcdcError)(message)


@contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadState(f"{feature} needs the package {error.name}; install hetcdc with its `{extra}` extra") from None


def root_cause(error: BaseException) -> BaseException:
    """The first failure in a task group; the others follow from it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def explain(error: BaseException) -> HetcdcError:
    """Put any exception in a user's terms. A plain `HetcdcError` comes back for a bug."""
    match root_cause(error):
        case HetcdcError() as known:
            return known
        case OSError(errno=number, filename=str() | bytes() | os.PathLike() as path, strerror=reason):
            return _OS_KINDS.get(number, BadState)(f"{os.fsdecode(path)}: {reason}")
        case OSError(errno=number) as failure:
            return _OS_KINDS.get(number, BadState)(failure.strerror or str(failure))
        case bug:
            return HetcdcError(f"internal error: {bug!r}")
