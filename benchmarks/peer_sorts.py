"""The peers' sorts. Each reads and writes uncompressed Parquet with a binary key and value, its own best format.

peer_sorts.py convert TERA_DIR PARQUET_DIR
peer_sorts.py duckdb|dask PARQUET_DIR OUTPUT_DIR RUNS     prints each run's seconds, without the start-up
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

CORES = os.process_cpu_count() or 1
ROWS_PER_FILE = 1_250_000
type Sort = Callable[[Path, Path], None]


def convert(source: Path, target: Path) -> None:
    def column(data: np.ndarray) -> pa.Array:
        fixed = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(data.shape[1]), len(data), [None, pa.py_buffer(data.tobytes())]
        )
        return fixed.cast(pa.binary())

    target.mkdir()
    for path in sorted(source.iterdir()):
        records = np.fromfile(path, np.uint8).reshape(-1, 100)
        for start in range(0, len(records), ROWS_PER_FILE):
            rows = records[start : start + ROWS_PER_FILE]
            table = pa.table({"k": column(rows[:, :10]), "v": column(rows[:, 10:])})
            pq.write_table(
                table,
                target / f"{path.stem}-{start:09}.parquet",
                row_group_size=122_880,
                compression="none",
                use_dictionary=False,
            )


@contextmanager
def duckdb_sort() -> Iterator[Sort]:
    import duckdb

    def sort(source: Path, output: Path) -> None:
        output.mkdir()
        rows = connection.read_parquet(str(source / "*.parquet"))
        rows.order("k").write_parquet(str(output / "part.0.parquet"), compression="uncompressed")

    with duckdb.connect() as connection:
        yield sort


def with_prefix(frame):
    keys = pa.array(frame["k"], pa.binary()).cast(pa.binary(10))
    keys = keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys
    return frame.assign(prefix=np.ndarray(len(keys), ">u8", keys.buffers()[1], 10 * keys.offset, 10).astype("u8") >> 1)


def by_prefix_and_key(frame, **_):
    """Arrow sorts a partition much faster than pandas does."""
    keys = pa.table({"prefix": frame["prefix"].to_numpy(), "k": pa.array(frame["k"])})
    return frame.take(pc.sort_indices(keys, [("prefix", "ascending"), ("k", "ascending")]).to_numpy())


@contextmanager
def dask_sort() -> Iterator[Sort]:
    import dask.dataframe as dd
    from distributed import Client

    def sort(source: Path, output: Path) -> None:
        frame = dd.read_parquet(source, dtype_backend="pyarrow")
        frame = frame.map_partitions(with_prefix, meta=frame._meta.assign(prefix=np.uint64(0)))
        ordered = frame.sort_values("prefix", shuffle_method="p2p", sort_function=by_prefix_and_key)[["k", "v"]]
        ordered.to_parquet(output, compression=None, write_index=False, use_dictionary=False)

    with Client(n_workers=CORES, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50):
        yield sort


def check(source: Path, output: Path) -> None:
    parts = sorted(output.glob("*.parquet"), key=lambda path: int(path.suffixes[0][1:]))
    found = pa.concat_tables(pq.read_table(part, columns=["k"]) for part in parts)["k"].cast(pa.binary())
    expected = pq.read_table(source, columns=["k"])["k"]
    if not found.equals(expected.take(pc.sort_indices(expected))):
        sys.exit(f"{output} is not the sorted input")


def main(peer: str, source: Path, output: Path, runs: int) -> None:
    seconds = []
    with {"duckdb": duckdb_sort, "dask": dask_sort}[peer]() as sort:
        for _ in range(runs):
            shutil.rmtree(output, ignore_errors=True)
            started = time.perf_counter()
            sort(source, output)
            seconds.append(time.perf_counter() - started)
    check(source, output)
    shutil.rmtree(output)
    print(json.dumps(seconds))


if __name__ == "__main__":
    if sys.argv[1] == "convert":
        convert(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
