"""PySpark's jobs, in local mode or on a standalone cluster."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from operator import add

from pyspark import RDD
from pyspark.sql import SparkSession

_JAVA_OPTIONS = "-XX:+UseParallelGC -XX:-UsePerfData"
_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.extraJavaOptions": _JAVA_OPTIONS,
    "spark.executor.extraJavaOptions": _JAVA_OPTIONS,
    "spark.executor.memory": "2g",
    "spark.locality.wait": "0",
    "spark.io.compression.codec": "zstd",
    "spark.shuffle.spill.compress": "false",
    "spark.sql.parquet.compression.codec": "uncompressed",
    "spark.hadoop.parquet.enable.dictionary": "false",
    "spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version": "2",
}
_WITHOUT_CHECKSUMS = {"fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem", "fs.file.impl.disable.cache": "true"}


class Jobs:
    def __init__(self, address: str | None = None, workers: str = "") -> None:
        slots = int(workers) if address else os.process_cpu_count() or 1
        sizing = {
            "spark.driver.memory": "2g" if address else "8g",
            # Spark pads its rows, so on a slow network even random records are worth compressing.
            "spark.shuffle.compress": bool(address),
            "spark.default.parallelism": slots,
            "spark.sql.shuffle.partitions": slots if address else 4 * slots,
        }
        self._spark = SparkSession.builder.master(address or f"local[{slots}]").config(map=_SETTINGS | sizing).create()
        # The driver counts as one.
        while address and len(self._spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) <= slots:
            time.sleep(0.2)

    def sort_tera(self, source: str, output: str) -> None:
        records = self._spark.read.schema("k binary, v binary").parquet(source)
        records.orderBy("k").write.options(**_WITHOUT_CHECKSUMS).parquet(output)

    def count_words_with_lambdas(self, source: str, output: str) -> None:
        words = self._spark.sparkContext.textFile(source).flatMap(lambda line: line.split())
        _save_sums(words.map(lambda word: (word, 1)), output)

    def count_words_in_partitions(self, source: str, output: str) -> None:
        _save_sums(self._spark.sparkContext.textFile(source).mapPartitions(_count), output)


def _count(lines: Iterable[str]) -> Iterable[tuple[str, int]]:
    return Counter(chain.from_iterable(map(str.split, lines))).items()


def _save_sums(counts: RDD[tuple[str, int]], output: str) -> None:
    counts.reduceByKey(add).map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(output)
