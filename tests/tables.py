"""Helpers for tests of tables: a whole sort in this process, through the engine's own steps."""

import io
import os
from itertools import pairwise
from pathlib import Path

from hetcdc.engine.mapping import Cutter, scatter
from hetcdc.engine.memory import Budget
from hetcdc.engine.reducing import Sorter
from hetcdc.engine.sampling import choose_boundaries, sample
from hetcdc.engine.segments import read_buckets
from hetcdc.engine.spool import Spool
from hetcdc.files.listing import list_files
from hetcdc.files.reading import FileSet
from hetcdc.formats import Boundaries, format_named
from hetcdc.formats.spans import Reader
from hetcdc.sources import Extent
from hetcdc.v1.job_pb2 import Sort
from hetcdc.v1.storage_pb2 import Dialect
from hetcdc_coordinator.cuts import Cuts


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    os.utime(name, (1, 1))  # listing waits to see whether a new file without a last newline grows
    return name


class Input:
    """Listed and inspected. It has an extent between every two cuts."""

    def __init__(self, path, by, **dialect):
        files, name = list_files([path], Dialect(**dialect))
        self.reader, options = Reader(FileSet(files), files), Sort(by=[by] if by else [])
        self.extents = [Extent(start, end - start) for start, end in pairwise(Cuts(files, 0).positions)]
        self.format = format_named(name, options, format_named(name, options).inspect(self.reader, self.extents[:8]))


def sort(path, by, limit=1 << 20, **dialect):
    """The bytes of the one part."""
    source, out = Input(path, by, **dialect), io.BytesIO()
    table, reader = source.format, source.reader
    marks = sample(table.sample(reader, [table.probe(reader, extent) for extent in source.extents[::3]], limit), 30)
    boundaries = Boundaries(choose_boundaries(marks, [1, 1, 1]))
    with Spool(Budget(1 << 26), Path()) as spool, table.writer(out) as append:
        cutter, sorter = Cutter(spool, {0: range(3)}, [0]), Sorter(table, limit, spool, lambda: None)
        for chunk in table.chunks(reader, source.extents, limit):
            cutter.add(scatter(chunk, chunk.records.buckets(boundaries, chunk.positions_of), 3))
        for bucket in read_buckets([cutter.finish()[0].blob], 3, range(3)):
            for records, rows in sorter.sort(bucket):
                append(records, rows)
    return out.getvalue()


def sorted_text(name, lines, by):
    return sort(write(name, "\n".join(lines)), by).decode().splitlines()
