"""Programs as mapper and reducer, with Hadoop Streaming's conventions."""

import gzip
import random
import subprocess
import sys
from pathlib import Path

import pytest
from job_support import both_schemes, gnu_sort, has_ended, numbered, prose, rows, table, word_counts, write
from support import eventually, joined, local, parts

WORDS = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t" 1 }'"""
SUM = """awk '$1 != key { if (NR > 1) print key "\\t" n; key = $1; n = 0 } { n += $2 }
    END { if (NR) print key "\\t" n }'"""
MRJOB = """
    from mrjob.job import MRJob

    class Lengths(MRJob):
        def mapper(self, _, line):
            for word in line.split():
                self.increment_counter("seen", "words")
                yield [word[:2], len(word)], 1

        def combiner(self, key, counts):
            yield key, sum(counts)

        def reducer(self, key, counts):
            yield key, {"total": sum(counts)}

    if __name__ == "__main__":
        Lengths.run()
"""


def streaming(mapper, reducer="", *options):
    return "streaming", "in", "-o", "out", "--mapper", mapper, "--reducer", reducer, *options


@both_schemes
def test_word_count_with_a_combiner(cluster, scheme):
    write("in", text := prose(8000))
    report = cluster.report(*streaming(WORDS, SUM, "--combiner", SUM, "--scheme", scheme))
    assert table() == word_counts(text)
    assert not report["uncoded_inputs"]


def test_an_mrjob_job_runs_unchanged(cluster):
    write("in", text := "naïve naïve\n" + prose(1000))
    write("lengths.py", MRJOB)
    own = subprocess.run([sys.executable, "lengths.py", "-r", "inline", "--no-conf", "in"], capture_output=True)
    assert own.returncode == 0, own.stderr
    commands = [
        word for role in ("mapper", "combiner", "reducer") for word in (f"--{role}", f"python lengths.py --{role}")
    ]
    report = cluster.report("streaming", "in", "-o", "out", "--reducers", 2, *commands)
    assert sorted(joined("out").splitlines()) == sorted(own.stdout.splitlines())
    assert report["counters"] == {"seen.words": len(text.split())}


@both_schemes
def test_a_reducer_gets_keys_in_order_and_values_in_the_inputs_order(cluster, scheme):
    generator = random.Random(0)
    keys = "a", "a\1", "a b", "", "é", "b"
    write("in", data := "".join(f"{generator.choice(keys)}\t{-number}\n" for number in range(20000)).encode())
    cluster.ok(*streaming("cat", "cat", "--scheme", scheme, "--reducers", 1))
    assert joined("out") == gnu_sort(data, "-t\t", "-k1,1")


@pytest.mark.parametrize(
    "options",
    [
        ["--key-fields", 2, "--partition-by", "-k1,1", "--sort-by", "-k1,1 -k2,2nr", "--reducers", 3],
        [
            *("-D", "stream.map.output.field.separator=.", "-D", "stream.num.map.output.key.fields=2"),
            *("-D", "mapred.text.key.partitioner.options=-k1,1", "-Dmapreduce.job.reduces=3"),
            *("-D", "mapreduce.partition.keycomparator.options=-k1,1 -k2,2nr"),
        ],
    ],
)
def test_key_fields(cluster, options):
    generator, separator = random.Random(0), "." if "-D" in options else "\t"
    fields = ([f"u{generator.randrange(20)}", str(generator.randrange(200)), str(n)] for n in range(9000))
    lines = [(separator.join(three) + "\n").encode() for three in fields]
    write("in", b"".join(lines))
    cluster.ok(*streaming("cat", "cat", "--scheme", "coded", *options))
    assert len(parts("out")) == 3 and joined("out").count(b"\n") == len(lines)
    for part in parts("out"):
        users = tuple({line.split(separator.encode())[0] + separator.encode() for line in part.splitlines()})
        own = b"".join(line for line in lines if line.startswith(users))
        assert own and part == gnu_sort(own, f"-t{separator}", "-k1,1", "-k2,2nr")


@both_schemes
def test_reports_files_and_variables(cluster, scheme):
    script = """\
        #!/bin/sh
        while read -r line; do
            printf '%s %s\\t1\\n' "${mapreduce_map_input_file##*/}" "$GREETING$my_option"
            echo reporter:counter:own,lines,1 >&2
        done
        echo reporter:status:all mapped >&2
        cat note.txt >&2
    """
    write("in/a.txt", numbered(9000))
    write("in/b c.gz", gzip.compress(b"x\ny\n"))
    write("tools/map.sh", script)
    write("count.py", "import helper")
    write("helper.py", "import os\nos.execvp('uniq', ['uniq', '-c'])")
    options = "--file", "tools/map.sh", "--file", write("note.txt", "a note\n"), "--cmdenv", "GREETING=hi"
    options += "-D", "my.option=!", "--scheme", scheme, "--reducers", 1
    report = cluster.report(*streaming("map.sh", "python count.py", *options))
    assert [key.strip() for key, _ in rows()] == ["9000 a.txt hi!", "2 b c.gz hi!"]
    assert report["counters"] == {"own.lines": 9002}
    assert set(report["printed"].splitlines()) == {"a note"}
    assert [job["status"] for job in cluster.json("jobs") if job["id"] == report["job"]] == ["all mapped"]


@pytest.mark.parametrize("options", [[""], ["NONE"], ["false", "-D", "mapreduce.job.reduces=0"]])
def test_without_a_reducer_the_order_stays(cluster, options):
    write("in", text := numbered(30000))
    cluster.ok(*streaming("tr 1 x", *options))
    assert joined("out").decode() == text.replace("1", "x")


def test_each_reducer_knows_its_part(cluster):
    write("in", "a\n")
    cluster.ok(*streaming("cat", 'printf "$mapreduce_task_partition"', "--reducers", 3))
    assert parts("out") == [b"0\n", b"1\n", b"2\n"]


@both_schemes
def test_a_random_mapper_loses_and_repeats_nothing(cluster, scheme):
    write("in", text := numbered(20000))
    summary = cluster.ok(
        *streaming("""awk -v p=$$ '{ print ($1 * p % 9973) "\\t" $1 }'""", "cut -f2", "--scheme", scheme)
    )
    assert sorted(joined("out").decode().split()) == sorted(text.split())
    assert ("fell back to uncoded" in summary) == (scheme == "coded")


def test_commands_that_stop_reading_or_leave_a_process_behind(cluster):
    write("in", gzip.compress(numbered(100_000).encode(), 1))
    pids = Path("pids").absolute()
    leave = f"exec 3<&0; sleep 600 <&3 & echo $! >>{pids}; "
    cluster.ok(*streaming(leave + "cat", leave + "head -n 2", "--reducers", 1))
    assert joined("out") == b"1\n10\n"
    assert eventually(lambda: all(map(has_ended, pids.read_text().split())))


def test_a_reducers_input_larger_than_memory():
    write("in", data := "".join(f"{number % 3}\t{number}\n" for number in range(200_000)).encode())
    local.ok(*streaming("cat", "cat", "--memory", "1MB", "--workers", 2, "--reducers", 1))
    assert joined("out") == gnu_sort(data, "-k1,1")


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        (["echo why >&2; exit 3"], ["the mapper", "status 3", "/in", "why"]),
        (["cat", "kill -9 $$"], ["the reducer", "signal 9"]),
        (["no-such-program", "", "-D", "stream.non.zero.exit.is.failure=false"], ["status 127", "--file"]),
        (["grep z"], ["stream.non.zero.exit.is.failure=false"]),
        (["cat", "", "--combiner", "cat"], ["needs a reducer"]),
        (["cat", "cat", "--sort-by", "-k2,2n"], ["--key-fields 2"]),
        (["cat", "cat", "--sort-by", "'-f"], ["-k, -n and -r"]),
        (["cat", "cat", "--cmdenv", "=x"], ["NAME=VALUE"]),
    ],
)
def test_failures_are_named(cluster, arguments, causes):
    write("in", "a\n")
    message = cluster.refused(*streaming(*arguments))
    assert [cause for cause in causes if cause not in message] == []
    assert not Path("out").exists()


def test_grep_may_find_nothing(cluster):
    write("in/1", "a\n")
    write("in/2", "z\n")
    cluster.ok(*streaming("grep z", "", "-D", "stream.non.zero.exit.is.failure=false"))
    assert joined("out") == b"z\n"
