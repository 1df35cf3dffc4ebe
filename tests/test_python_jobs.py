"""What a Python job can rely on."""

import gzip
import json

import pytest
from job_support import WORD_COUNT, both_schemes, job, numbered, prose, rows, table, word_counts, write
from support import eventually, joined, local, parts


@both_schemes
def test_hooks_counters_parameters_and_side_files(cluster, scheme):
    source = job("""
        def setup(self):
            self.stop = open("stop.txt").read().split() + [open("more/inner/word").read()]
            self.file = self._cursor = self._counters = "names that a job may use"
            self.lines = self.keys = 0

        def map(self, line):
            self.lines += 1
            self.count("lines")
            return [(word, int(self.params["weight"])) for word in line.split() if word not in self.stop]

        def finish(self):
            yield "(lines)", self.lines

        def reduce(self, word, counts):
            self.keys += 1
            yield word, sum(counts)

        def finish_reduce(self):
            self.count("keys", self.keys)
            self.count("parts")
    """)
    write("in", text := prose(8000))
    write("more/inner/word", "w3")
    options = "--file", f"{write('lists/english', 'w1 w2')}#stop.txt", "--file", "more", "-p", "weight=2"
    report = cluster.report("run", source, "in", "-o", "out", "--scheme", scheme, "--reducers", 5, *options)
    expected = {word: 2 * count for word, count in word_counts(text).items() if word not in ("w1", "w2", "w3")}
    assert table() == expected | {"(lines)": 8000}
    assert report["counters"] == {"lines": 8000, "keys": len(expected) + 1, "parts": 5}


@both_schemes
def test_values_keep_the_order_of_the_input_and_know_their_place(cluster, scheme):
    source = job("""
        def map(self, line):
            yield len(line) % 3, (self.file, self.offset, line)

        def reduce(self, key, places):
            yield key, list(places)
    """)
    expected = {"0": [], "1": [], "2": []}
    for seed, name in enumerate(["a.txt", "b/c.gz", "d é"]):
        data, offset = prose(4000, seed).replace("w1", "é").replace("\n", "\r\n").encode(), 0
        write(f"in/{name}", gzip.compress(data) if name.endswith(".gz") else data)
        for raw in data.splitlines(keepends=True):
            line = raw.decode().rstrip("\r\n")
            expected[str(len(line) % 3)].append([name, offset, line])
            offset += len(raw)
    cluster.ok("run", source, "in", "-o", "out", "--scheme", scheme)
    assert table() == expected


@both_schemes
def test_secondary_sort_and_partition(cluster, scheme):
    source = job("""
        def map(self, line):
            yield int(line) % 20, int(line)

        def partition(self, key, reducers):
            return key * reducers // 20

        def sort_key(self, number):
            return -(number % 7)

        def reduce(self, key, numbers):
            yield key, list(numbers)
    """)
    cluster.ok("run", source, write("in", numbered(20000)), "-o", "out", "--scheme", scheme, "--reducers", 3)
    expected = [(key, sorted(range(key or 20, 20001, 20), key=lambda n: -(n % 7))) for key in range(20)]
    assert [(int(key), numbers) for key, numbers in table().items()] == expected
    assert [part.count(b"\n") for part in parts("out")] == [7, 7, 6]


@pytest.mark.parametrize("options", [["plain"], ["coded", "--replication", 2], ["coded"]])
def test_one_grouping_of_odd_keys(cluster, options):
    source = job("""
        def map(self, line):
            n, word = int(line), "".join(["a", "b"])
            yield (True, 1.0, 1)[n % 3], 1
            yield float("nan"), 1
            yield None, 1
            yield (word, word if n % 2 else "ab", float("nan")), 1
            yield (0.0, -0.0)[n % 2], 1

        def reduce(self, key, ones):
            yield key, sum(ones)
    """)
    report = cluster.report("run", source, write("in", numbered(9000)), "-o", "out", "--scheme", *options)
    assert table() == dict.fromkeys(["null", "-0.0", "1.0", "NaN", '["ab", "ab", NaN]'], 9000)
    assert not report["uncoded_inputs"]


@both_schemes
def test_a_mapper_that_walks_a_set_is_still_coded(cluster, scheme):
    source = job("""
        def map(self, line):
            for place, word in enumerate(words := set(line.split())):
                yield word, (place, words)

        def reduce(self, word, values):
            yield word, sum(1 for _ in values)
    """)
    report = cluster.report("run", source, write("in", text := prose(3000)), "-o", "out", "--scheme", scheme)
    assert table() == word_counts(" ".join(word for line in text.splitlines() for word in set(line.split())))
    assert not report["uncoded_inputs"]
    assert scheme == "plain" or report["shuffle"]["load_bytes"] < 0.6 * report["shuffle"]["uncoded_bytes"]


@both_schemes
def test_random_keys_lose_and_repeat_nothing(cluster, scheme):
    methods = """
        def map(self, line):
            self.count("lines")
            yield random.random(), int(line)

        def reduce(self, key, numbers):
            return ((key, number) for number in numbers)
    """
    write("dice.txt", numbered(20000))
    summary = cluster.ok("run", job(methods, "random"), "dice.txt", "-o", "out", "--scheme", scheme)
    assert sorted(int(number) for _, number in rows()) == list(range(1, 20001))
    assert "lines: 20,000" in summary
    assert ("dice.txt" in summary.partition("fell back to uncoded")[2]) == (scheme == "coded")


def test_a_key_larger_than_memory():
    methods = """
        def map(self, line):
            yield "all", (int(line), line.rjust(2500))

        def reduce(self, key, values):
            peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
            before = peak()
            yield "in order", sum(number == place for place, (number, _) in enumerate(values, 1))
            yield "grew by kB", peak() - before
    """
    options = "--memory", "2MB", "--workers", 2
    report = local.report("run", job(methods, "re"), write("in", numbered(20000)), "-o", "out", *options)
    assert table()["in order"] == 20000
    assert table()["grew by kB"] < 25_000
    assert sum(worker["spilled_bytes"] for worker in report["per_worker"]) > 45e6


@pytest.mark.parametrize("options", [[], ["--scheme", "coded", "--reducers", 3]])
def test_a_job_that_only_maps_keeps_the_order(cluster, options):
    source = job("def map(self, line):\n    if int(line) % 2:\n        yield line, int(line) ** 2")
    report = cluster.report("run", source, write("in", numbered(30000)), "-o", "out", *options)
    assert rows() == [(str(number), str(number**2)) for number in range(1, 30000, 2)]
    assert report["output_records"] == 15000


def test_how_values_are_written_and_that_a_later_change_does_not_reach_them(cluster):
    methods = """
        def map(self, line):
            growing = []
            for value in 'a "é"', b"raw", None, 1.5, {2, 1}, {"é": (1,)}, datetime.date(2020, 1, 2):
                yield 0, value
            for number in range(2):
                growing.append(number)
                yield 0, growing

        def reduce(self, key, values):
            return (((key, "k"), value) for value in values)
    """
    cluster.ok("run", job(methods, "datetime"), write("in", "x\n"), "-o", "out")
    written = ['a "é"', "raw", "null", "1.5", "[1, 2]", '{"é": [1]}', '"2020-01-02"', "[0]", "[0, 1]"]
    assert rows() == [('[0, "k"]', value) for value in written]


CHAIN = """
    import hetcdc
    from word_count import WordCount

    class Invert(hetcdc.Job):
        def map(self, pair):
            self.count("words")
            yield pair[1] // int(self.params["width"]), {pair[0]}

    class Gather(hetcdc.Job):
        def map(self, pair):
            yield pair

        def reduce(self, band, sets):
            yield band, set().union(*sets)

    class Bands(hetcdc.Chain):
        def steps(self):
            return WordCount, Invert(), Gather
"""


def test_a_chain_passes_objects_on_and_leaves_nothing_behind(cluster):
    write("code/word_count.py", WORD_COUNT.read_text())
    write("in", text := prose(5000))
    options = "--scheme", "plain", "-p", "width=10", "--output-compression", "gzip"
    report = cluster.report("run", write("code/bands.py", CHAIN), "in", "-o", "out", *options)
    expected = {}
    for word, count in sorted(word_counts(text).items()):
        expected.setdefault(str(count // 10), []).append(word)
    found = (line.split("\t") for line in gzip.decompress(joined("out")).decode().splitlines())
    assert {band: json.loads(words) for band, words in found} == expected
    assert report["counters"] == {"words": 300}
    assert eventually(lambda: not cluster.packs())


def test_a_failure_in_a_later_step(cluster):
    write("word_count.py", WORD_COUNT.read_text())
    message = cluster.refused("run", write("bands.py", CHAIN), write("in", "a\n"), "-o", "failed", "-p", "width=0")
    assert "step 2" in message and "ZeroDivisionError" in message


def test_a_compressed_dataset_output_is_read_again(cluster):
    options = "--output-compression", "zstd"
    cluster.ok("put", "text", write("in", text := prose(5000)))
    cluster.ok("run", WORD_COUNT, "dataset:text", "-o", "dataset:counts", "--scheme", "coded", *options)
    cluster.ok("sort", "dataset:counts", "-o", "out", "-k2,2nr", "-k1,1", "--scheme", "coded")
    assert list(table().items()) == sorted(word_counts(text).items(), key=lambda item: (-item[1], item[0]))


def test_sibling_modules_and_packages_travel(cluster):
    write("code/tools/__init__.py", "from .inner import shout")
    write("code/tools/inner.py", "from marks import MARK\ndef shout(text): return text.upper() + MARK")
    write("code/marks.py", "MARK = '!'")
    write("code/secret.py", "")
    source = """
        import os, typing, hetcdc

        class Place(typing.NamedTuple):
            secret: bool

        class Other(hetcdc.Job):
            def map(self, line): ...

        class Shout(hetcdc.Job):
            def map(self, line):
                from tools import shout
                yield shout(line), Place(os.path.exists("secret.py"))

            def reduce(self, line, places):
                yield line, next(places).secret

        if __name__ == "__main__":
            raise SystemExit("this must not run")
    """
    write("code/my-job.py", source)
    assert "my-job.py:Other" in cluster.refused("run", "code/my-job.py", write("in", "hi\n"), "-o", "out")
    cluster.ok("run", "code/my-job.py:Shout", "in", "-o", "out")
    assert table() == {"HI!": False}
