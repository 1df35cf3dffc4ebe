"""DuckDB's jobs. As a script, it is the sort from a cold start: duckdb_jobs.py INPUT OUTPUT."""

import sys
from pathlib import Path

import duckdb


class Jobs:
    def __init__(self) -> None:
        self._connection = duckdb.connect()

    def sort_tera(self, source: str, output: str) -> None:
        self._sort(source, output, "k", "COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0")

    def sort_table(self, source: str, output: str, key: str) -> None:
        self._sort(source, output, key, "COMPRESSION snappy")

    def _sort(self, source: str, output: str, key: str, options: str) -> None:
        Path(output).mkdir()
        self._connection.execute(
            f"COPY (FROM read_parquet($source) ORDER BY {key}) TO $part (FORMAT parquet, {options})",
            {"source": f"{source}/*.parquet", "part": f"{output}/part-00000"},
        )


if __name__ == "__main__":
    Jobs().sort_tera(*sys.argv[1:])
