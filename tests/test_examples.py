"""Each example against a plain answer."""

import json
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta, timezone
from statistics import fmean

import pytest
from job_support import EXAMPLES, prose, rows, table, word_counts, write

TEXT = prose(3000)


@pytest.fixture
def example(cluster):
    return lambda name, *arguments: cluster.report("run", EXAMPLES / name, *arguments, "-o", "out", "--scheme", "coded")


@pytest.mark.parametrize("name", ["word_count.py", "word_count_in_mapper.py"])
def test_word_count(example, name):
    example(name, write("in", TEXT))
    assert table() == word_counts(TEXT)


def test_mean(example):
    generator = random.Random(0)
    readings = [(f"site {generator.randrange(9)}", generator.uniform(0, 50)) for _ in range(3000)]
    example("mean.py", write("in", "".join(f"{key} {number}\n\n" for key, number in readings)))
    assert table() == pytest.approx({key: fmean(n for k, n in readings if k == key) for key in dict(readings)})


def near_each_other(window):
    lines = [list(enumerate(line.split())) for line in TEXT.splitlines()]
    return Counter((a, b) for words in lines for i, a in words for j, b in words if 0 < abs(i - j) <= window)


def test_pairs(example):
    example("pairs.py", write("in", TEXT), "--param", "window=1")
    assert {tuple(json.loads(pair)): count for pair, count in table().items()} == near_each_other(1)


def test_stripes(example):
    example("stripes.py", write("in", TEXT))
    assert {(a, b): count for a, stripe in table().items() for b, count in stripe.items()} == near_each_other(2)


def test_inverted_index(example):
    index = defaultdict(list)
    for name, text in {"a.txt": TEXT, "b.txt": "w1 w1 new\n"}.items():
        write(f"in/{name}", text)
        offset = 0
        for line in text.splitlines(keepends=True):
            for word in set(line.split()):
                index[word].append([name, offset])
            offset += len(line)
    example("inverted_index.py", "in")
    assert table() == index


def test_sessions(example):
    generator, start = random.Random(0), datetime(2026, 3, 1, tzinfo=timezone(timedelta(hours=2)))
    visits = [(f"10.0.0.{n % 9}", start + timedelta(seconds=generator.randrange(90_000))) for n in range(2000)]
    log = "".join(f'{who} - - [{time:%d/%b/%Y:%H:%M:%S %z}] "GET / HTTP/1.1" 200 5\n' for who, time in visits)
    sessions = []
    for who, time in sorted(visits):
        if not sessions or sessions[-1][0] != who or (time - sessions[-1][1][-1]).total_seconds() > 600:
            sessions.append((who, []))
        sessions[-1][1].append(time.astimezone(UTC))
    report = example("sessions.py", write("access.log", log + "junk\n"), "--param", "gap=600")
    assert sorted((who, *json.loads(session).values()) for who, session in rows()) == [
        (who, times[0].isoformat(), (times[-1] - times[0]).total_seconds(), len(times)) for who, times in sessions
    ]
    assert report["counters"] == {"lines that are no request": 1}


@pytest.mark.parametrize("stored", [False, True])
def test_join(cluster, example, stored):
    generator = random.Random(0)
    users, orders = ([(f"k{generator.randrange(900)}", f"{side}\té{n}") for n in range(1000)] for side in "uo")
    for name, pairs in {"users": users, "orders": orders}.items():
        write(f"{name}/part", "".join(f"{key}\t{value}\n" for key, value in pairs))
        if stored:
            cluster.ok("put", name, name)
    report = example("join.py", *("dataset:" * stored + name for name in ("orders", "users")), "-p", "left=users")
    assert sorted(rows()) == sorted((key, f"{a}\t{b}") for key, a in users for other, b in orders if key == other)
    assert report["counters"] == {"keys with no left side": len(dict(orders).keys() - dict(users).keys())}


def test_pagerank(example):
    generator = random.Random(0)
    links = [(f"p{generator.randrange(200)}", f"p{generator.randrange(220)}") for _ in range(3000)]
    degrees, ranks = Counter(source for source, _ in links), {page: 1.0 for link in links for page in link}
    for _ in range(2):
        before, ranks = ranks, dict.fromkeys(ranks, 0.15)
        for source, target in links:
            ranks[target] += 0.85 * before[source] / degrees[source]
    example("pagerank.py", write("in", "".join(f"{a} {b}\n" for a, b in links)), "--param", "iterations=2")
    assert table() == pytest.approx(ranks)
