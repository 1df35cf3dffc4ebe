"""Between Arrow and numpy. pyarrow's own conversions import pandas where it is installed, which takes long."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from hetcdc.formats.strings import Flags


def values_of(array: pa.Array, dtype: DTypeLike, extra: int = 0) -> NDArray[Any]:
    """The slots of nulls hold anything. For strings, this gives the offsets, of which there is one extra."""
    if not len(array):
        return np.zeros(extra, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + extra, array.offset * np.dtype(dtype).itemsize)


def flags_of(array: pa.Array) -> Flags:
    """A null is false."""
    flags: Flags = values_of(array.cast(pa.uint8()), np.bool_)
    return flags & ~nulls_of(array)


def nulls_of(array: pa.Array) -> Flags:
    return flags_of(array.is_null()) if array.null_count else np.zeros(len(array), np.bool_)


def array_of(values: NDArray[Any]) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def stream_of(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def table_in(stream: bytes | memoryview) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(stream), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
