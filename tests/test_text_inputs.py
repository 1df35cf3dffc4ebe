"""Text that has broken other engines, through a sort, a Python job and a streaming job."""

import bz2
import gzip
import lzma
import os
import subprocess
import sys
import textwrap
from compression import zstd
from itertools import pairwise
from pathlib import Path

import pytest
from job_support import WORD_COUNT, both_schemes, gnu_sort, job, prose, rows, table, word_counts, write
from support import joined, local, url

from hetcdc.files.reading import OpenFile
from hetcdc.formats.lines import Lines
from hetcdc.formats.spans import MAX_RECORD_BYTES, Reader, Span
from hetcdc.jobs.records import Cursor
from hetcdc.sources import Extent
from hetcdc.v1.storage_pb2 import Dialect, File

ECHO = """
    def map(self, line):
        yield line, 1

    def reduce(self, line, ones):
        for one in ones:
            yield line, one
"""
CAT = "--mapper", "cat", "--reducer", "cat"


def check_all_read(cluster, scheme, source, raw, lines=None):
    """`raw` is what a sort sees. `lines` is what a map sees, if that differs."""
    lines = sorted(raw.split(b"\n")[:-1] if lines is None else lines)
    cluster.ok("sort", source, "-o", "sorted", "--scheme", scheme)
    assert joined("sorted") == gnu_sort(raw)
    cluster.ok("run", job(ECHO), source, "-o", "python", "--scheme", scheme)
    assert sorted(joined("python").split(b"\t1\n")[:-1]) == lines
    cluster.ok("streaming", source, "-o", "streamed", "--scheme", scheme, "--reducers", 4, *CAT)
    assert sorted(joined("streamed").split(b"\n")[:-1]) == lines


@both_schemes
def test_odd_files_and_odd_bytes(cluster, scheme):
    files = {
        "1": b"x",
        "2 b é": b"y\n",
        "3": b"\xef\xbb\xbfa a\n",
        "4": b"a\r\nb\r\nc",
        "5": b"",
        "6": b"\xfd\n\0z\n\n\x0b\x0c\xc2\x85\xe2\x80\xa8\n",
        "7": b"old\rmac\r",
        "part-0": b"L" * (5 << 20) + b"\n",
    }
    for name, data in {**files, "_SUCCESS": b"no\n", ".part-0.crc": b"no\n"}.items():
        write(f"_in/{name}", data)
    raw = b"".join(data.removesuffix(b"\n") + b"\n" for data in files.values() if data)
    check_all_read(cluster, scheme, "_in", raw, raw.replace(b"\xef\xbb\xbf", b"").splitlines())


@both_schemes
def test_three_empty_files(cluster, scheme):
    for name in "abc":
        write(f"in/{name}", b"")
    check_all_read(cluster, scheme, "in", b"")


@both_schemes
def test_every_stream_of_every_codec_is_read(cluster, scheme):
    texts = [prose(2000, seed).encode() for seed in range(8)]
    for number, (name, module) in enumerate({"a.gz": gzip, "b.bz2": bz2, "c.xz": lzma, "d.log.1": zstd}.items()):
        padding = bytes(8) * (module is lzma)
        write(f"in/{name}", b"".join(module.compress(text) + padding for text in texts[2 * number : 2 * number + 2]))
    check_all_read(cluster, scheme, "in", b"".join(texts))


@pytest.mark.parametrize(
    ("command", "scheme"), [(["sort"], "coded"), (["run", WORD_COUNT], "plain"), (["streaming", *CAT], "coded")]
)
def test_a_truncated_gzip_file(cluster, scheme, command):
    write("in/whole", b"a\n")
    write("in/torn.gz", gzip.compress(prose(30_000).encode(), 1)[:-1000])
    assert "torn.gz is cut short" in cluster.refused(*command, "in", "-o", "out", "--scheme", scheme)
    assert not Path("out").exists()


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd])
@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: b"??" + data[2:]], ids=["end", "start"])
def test_a_damaged_second_stream(module, damage):
    write("in", module.compress(b"a\n" * 5000) + damage(module.compress(b"b\n")))
    assert "in is cut short or damaged" in local.refused("validate", "in")


@pytest.mark.parametrize("step", range(1, 10))
def test_line_ends_at_every_split_size(step):
    file = File(size=Path(write("in", b"a\r\nb\r\nc")).stat().st_size)
    with OpenFile(b"in") as source:
        Lines().index(Span(file, "in", source, Extent(0, file.size), 0), Dialect(), step)
        cuts = [0, *file.cuts, file.size]
        extents = [Extent(start, end - start) for start, end in pairwise(cuts)]
        spans = [span for extent in extents for span in Reader(source, [file]).spans(extent)]
        feeds = [feed for span in spans for feed in Lines().feed(span, step, False)]
    assert [line for feed in feeds for line in Cursor(feed, False).records()] == ["a", "b", "c"]


def test_a_large_file_with_a_mark_and_windows_line_ends(cluster):
    text = "a a\n" + prose(8000)
    write("in", ("\ufeff" + text.replace("\n", "\r\n")).encode())
    cluster.ok("run", WORD_COUNT, "in", "-o", "out", "--scheme", "coded")
    assert table() == word_counts(text)


@pytest.mark.parametrize(("encoding", "options"), [("utf-16", []), ("cp1252", ["--encoding", "cp1252"])])
def test_other_encodings_come_as_utf_8(cluster, encoding, options):
    text = "café €\n" + prose(3000)
    cluster.ok("run", WORD_COUNT, write("in", text.encode(encoding)), "-o", "out", *options)
    assert table() == word_counts(text)
    cluster.ok("sort", "in", "-o", "sorted", *options)
    assert joined("sorted") == gnu_sort(text.encode())


@pytest.mark.parametrize("head", [b"PAR1\x15\x04", b"PK\x03\x04", gzip.compress(gzip.compress(b"a", mtime=0), mtime=0)])
def test_a_binary_file_is_read_as_lines_only_on_request(cluster, head):
    message = cluster.refused("run", WORD_COUNT, write("data.bin", head), "-o", "out")
    assert "data.bin" in message and "--format" in message
    assert "Sorted 1 record" in cluster.ok("sort", "data.bin", "-o", "out", "--format", "lines")


def test_a_record_over_the_limit(cluster):
    os.truncate(write("huge", b"a\n"), MAX_RECORD_BYTES + (4 << 20))
    assert "huge has a record longer than 256 MiB" in cluster.refused("run", WORD_COUNT, "huge", "-o", "out")


@both_schemes
@pytest.mark.parametrize("change", ["open('ab').write(b'late\\nhalf a li')", "write_bytes(b'rotated\\n' * 9999)"])
def test_a_file_that_changes_while_it_is_mapped(cluster, scheme, change):
    path = Path(write("live.log", text := prose(3000))).absolute()
    meddler = f"def setup(self):\n    pathlib.Path({str(path)!r}).{change}\n" + textwrap.dedent(ECHO)
    arguments = "run", job(meddler, "pathlib"), url(path), "-o", "out", "--scheme", scheme
    if "rotated" in change:
        assert "live.log was replaced" in cluster.refused(*arguments)
    else:
        cluster.ok(*arguments)
        assert sorted(line for line, _ in rows()) == sorted(text.splitlines())


@both_schemes
def test_many_small_files_with_few_descriptors(scheme):
    for number in range(2000):
        write(f"in/{number}", f"all w{number % 50}")
    options = ["in", "-o", "out", "--scheme", scheme, "--workers", "2", "--replication", "1.5"]
    command = [sys.executable, "-m", "hetcdc", "run", WORD_COUNT, *options]
    subprocess.run(["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *command], check=True)
    assert table() == {"all": 2000} | {f"w{number}": 40 for number in range(50)}


@both_schemes
@pytest.mark.parametrize("data", [b"a\n" * 99 + b"z\n", b"only\n"], ids=["one odd line", "one line"])
def test_empty_segments_and_parts(cluster, scheme, data):
    cluster.ok("sort", write("in", data), "-o", "sorted", "--scheme", scheme, "--reducers", 32)
    assert joined("sorted") == data
    cluster.ok("run", WORD_COUNT, "in", "-o", "out", "--scheme", scheme, "--reducers", 32)
    assert table() == word_counts(data.decode())


def test_the_published_word_count(cluster, shared):
    source = shared / "data/bible+shakes.nopunc.gz"
    cluster.ok("run", WORD_COUNT, source, "-o", "out")
    counts = table()
    assert (sum(counts.values()), len(counts)) == (1_734_298, 41_788)
    assert "Sorted 156,215 records" in cluster.ok("sort", source, "-o", "sorted")
