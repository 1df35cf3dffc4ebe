"""Errors as messages."""

from hetcdc.errors import BadRecord, HetcdcError, explain, from_code
from hetcdc.v1.job_pb2 import Failure, Place


def failure_of(error: BaseException) -> Failure:
    explained = explain(error)
    place = Place(position=explained.position, line=explained.line) if isinstance(explained, BadRecord) else None
    return Failure(code=explained.code, message=str(explained), place=place)


def error_of(failure: Failure) -> HetcdcError:
    if failure.HasField("place"):
        return BadRecord(failure.message, failure.place.position, failure.place.line)
    return from_code(failure.code, failure.message)
