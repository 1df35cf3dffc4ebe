"""Dask's jobs, on a distributed cluster with one process a core."""

import os
from collections import Counter
from pathlib import Path

import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client


class Jobs:
    def __init__(self, address: str | None = None, workers: str = "") -> None:
        if address:
            self._client = Client(address, timeout=120)
            self._client.wait_for_workers(int(workers))
        else:
            cores = os.process_cpu_count()
            self._client = Client(n_workers=cores, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)

    def sort_tera(self, source: str, output: str) -> None:
        """Dask finds quantiles of integers much faster than of bytes."""
        frame = _read(source)
        frame = frame.map_partitions(_with_prefix, meta=frame._meta.assign(prefix=np.uint64(0)))
        ordered = frame.sort_values("prefix", shuffle_method="p2p", sort_function=_by_prefix_and_key)
        _write(ordered[["k", "v"]], output, compression=None, use_dictionary=False)

    def sort_table(self, source: str, output: str, key: str) -> None:
        _write(_read(source).sort_values(key, shuffle_method="p2p"), output, compression="snappy")

    def count_words(self, source: str, output: str) -> None:
        files = db.from_sequence(sorted(Path(source).iterdir()), partition_size=1)
        counts = files.map(_count_file).fold(_merged).compute()
        Path(output).mkdir()
        Path(output, "part-00000").write_text("".join(f"{word}\t{count}\n" for word, count in counts.items()))


def _read(source: str) -> dd.DataFrame:
    return dd.read_parquet(source, dtype_backend="pyarrow")


def _write(frame: dd.DataFrame, output: str, **options: object) -> None:
    frame.to_parquet(output, write_index=False, name_function="part-{:05}".format, **options)


def _with_prefix(frame: pd.DataFrame) -> pd.DataFrame:
    keys = pa.array(frame["k"], pa.binary()).cast(pa.binary(10))
    keys = keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys
    return frame.assign(prefix=np.ndarray(len(keys), ">u8", keys.buffers()[1], 10 * keys.offset, 10).astype("u8") >> 1)


def _by_prefix_and_key(frame: pd.DataFrame, **_: object) -> pd.DataFrame:
    """Arrow sorts a partition much faster than pandas does."""
    keys = pa.table({"prefix": frame["prefix"].to_numpy(), "k": pa.array(frame["k"])})
    return frame.take(pc.sort_indices(keys, [("prefix", "ascending"), ("k", "ascending")]).to_numpy())


def _count_file(path: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    with path.open() as file:
        while lines := file.readlines(100_000):
            counts.update("".join(lines).split())
    return counts


def _merged(counts: Counter[str], more: Counter[str]) -> Counter[str]:
    return counts + more
